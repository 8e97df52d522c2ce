//! What an admin keeps from the reference's nat chains stays so. No `cleat install` has seen these
//! rules, as when the plugins come from a DaemonSet or are copied.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, V4};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::{Host, Node, Pod, at_once, ip};

use crate::flavours::{self, NFT, node_with, run_all};

const PORT: &str = "-p tcp --dport 8080";

/// Starts a pod with the ports 8080 and 8081.
fn start_web(node: &Node) -> Pod {
    let web = node
        .pod("web")
        .publish(Tcp, 8080, 80)
        .publish(Tcp, 8081, 80);
    node.network(lists::bridged(DUAL)).with_tools().start(&web);
    web
}

#[track_caller]
fn assert_only_8080_is_closed(caller: &Host, address: &str, web: &Pod) {
    caller.assert_reaches(address, 8081, web);
    assert!(caller.cannot_reach(Tcp, address, 8080), "the port is open");
}

/// Each rule is the arguments of `iptables -t nat`.
fn assert_stays_private(rules: &[&str]) {
    at_once(flavours::BOTH, |flavour| {
        for (program, address) in [("iptables", Node::V4), ("ip6tables", Node::V6)] {
            let node = node_with(flavour);
            let outside = node.outside();
            for rule in rules {
                node.run(&format!(
                    "{program} -t nat {}",
                    rule.replace("PORT ", &format!("{PORT} "))
                ));
            }
            assert_only_8080_is_closed(&outside, address, &start_web(&node));
        }
    });
}

#[test]
fn a_return_or_an_accept_in_prerouting_keeps_a_port_private() {
    assert_stays_private(&["-A PREROUTING PORT -j RETURN"]);
    assert_stays_private(&["-A PREROUTING PORT -j ACCEPT"]);
}

#[test]
fn a_goto_or_a_dnat_in_prerouting_keeps_a_port_private() {
    assert_stays_private(&["-N NOWHERE", "-A PREROUTING PORT -g NOWHERE"]);
    assert_stays_private(&["-A PREROUTING PORT -j DNAT --to-destination :9"]);
}

#[test]
fn a_chain_of_the_admins_keeps_a_port_private_whatever_its_name() {
    assert_stays_private(&[
        "-N CNI-ADMIN",
        "-N DOCKER-USER",
        "-A PREROUTING -j CNI-ADMIN",
        "-A CNI-ADMIN -g DOCKER-USER",
        "-A DOCKER-USER PORT -j ACCEPT",
    ]);
}

#[test]
fn a_return_inside_the_references_chain_keeps_a_port_private() {
    assert_stays_private(&[
        "-N CNI-HOSTPORT-DNAT",
        "-A CNI-HOSTPORT-DNAT PORT -j RETURN",
    ]);
}

#[test]
fn a_return_in_output_keeps_a_port_from_the_node_itself() {
    let node = node_with(NFT);
    node.run(&format!("iptables -t nat -A OUTPUT {PORT} -j RETURN"));
    assert_only_8080_is_closed(&node, "127.0.0.1", &start_web(&node));
}

#[test]
fn a_dnat_behind_the_references_chain_does_not_take_a_host_port() {
    let node = node_with(NFT);
    let outside = node.outside();
    run_all(
        &node,
        "iptables -t nat -N CNI-HOSTPORT-DNAT && \
         iptables -t nat -A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT && \
         iptables -t nat -A PREROUTING -p tcp -j DNAT --to-destination :9",
    );
    outside.assert_reaches(Node::V4, 8080, &start_web(&node));
}

#[test]
fn an_exemption_inside_the_references_masquerading_chain_holds() {
    let node = node_with(NFT);
    run_all(
        &node,
        "iptables -t nat -N CNI-HOSTPORT-MASQ && \
         iptables -t nat -A CNI-HOSTPORT-MASQ -s 10.1.0.3 -j RETURN",
    );
    node.set_sysctl("net/bridge/bridge-nf-call-iptables", "1");
    let web = start_web(&node);
    let caller = node.pod("caller");
    let network = node.network(lists::bridged(DUAL)).with_tools();
    network.add(&caller).unwrap();
    assert_eq!(
        caller.assert_reaches("10.1.0.1", 8080, &web),
        ip("10.1.0.3")
    );
}

#[test]
fn an_exemption_from_masquerading_holds() {
    at_once(flavours::BOTH, |flavour| {
        let node = node_with(flavour);
        let outside = node.outside();
        outside.run(&format!("ip route add {V4} via {}", Node::V4));
        outside.serve(Tcp, 80);
        node.run("iptables -t nat -A POSTROUTING -d 192.0.2.0/24 -j RETURN");
        let seen = start_web(&node).assert_reaches(Node::OUTSIDE_V4, 80, &outside);
        assert_eq!(seen, ip("10.1.0.2"));
    });
}

#[test]
fn a_table_that_iptables_cannot_print_hides_no_rule() {
    let node = node_with(NFT);
    let outside = node.outside();
    node.run(&format!("iptables -t nat -A PREROUTING {PORT} -j RETURN"));
    node.run("nft add rule ip nat PREROUTING ct state invalid meta mark set ct mark");
    assert!(node.run("iptables-save -t nat").contains("incompatible"));
    assert_only_8080_is_closed(&outside, Node::V4, &start_web(&node));
}

#[test]
fn install_finds_the_rule_with_no_iptables_in_reach() {
    at_once(flavours::BOTH, |flavour| {
        let node = node_with(flavour);
        node.run(&format!("iptables -t nat -A PREROUTING {PORT} -j RETURN"));
        let install = node.cleat(["install"]).arg(node.plugin_dir());
        let said = install.env("PATH", "").run().success().stdout;
        assert!(
            said.contains("rule 1 of the nat chain PREROUTING"),
            "{said}"
        );
        assert!(fs::read_to_string(SETTINGS).unwrap().contains("iptables"));
    });
}

#[test]
fn an_add_without_iptables_fails_rather_than_open_the_port() {
    let node = node_with(NFT);
    node.run("iptables -t nat -N CNI-HOSTPORT-DNAT");
    node.run(&format!("iptables -t nat -A PREROUTING {PORT} -j RETURN"));
    let network = node.network(lists::bridged(V4));
    let web = node.pod("web").publish(Tcp, 8080, 80);
    network.add(&web).unwrap_err().assert_is(5, "PREROUTING");
    network.del(&web).unwrap();
    node.assert_clean();
}

const USUAL_RULES: &str = r#"*nat
:KUBE-SERVICES - [0:0]
:KUBE-POSTROUTING - [0:0]
:FLANNEL-POSTRTG - [0:0]
:cali-PREROUTING - [0:0]
:DOCKER - [0:0]
-A PREROUTING -m comment --comment "cali:6gwbT8clXdHdC1b1" -j cali-PREROUTING
-A PREROUTING -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A OUTPUT -j KUBE-SERVICES
-A OUTPUT ! -d 127.0.0.0/8 -m addrtype --dst-type LOCAL -j DOCKER
-A POSTROUTING -j KUBE-POSTROUTING
-A POSTROUTING -j FLANNEL-POSTRTG
-A POSTROUTING -s 10.244.0.0/16 -d 10.244.0.0/16 -m comment --comment "flanneld masq" -j RETURN
-A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE
-A POSTROUTING -o eth9
-A KUBE-SERVICES -d 10.96.0.1/32 -j ACCEPT
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A FLANNEL-POSTRTG -s 10.244.0.0/16 -j RETURN
-A DOCKER -i docker0 -j RETURN
COMMIT
"#;

#[test]
fn the_rules_of_the_usual_programs_leave_a_node_on_nftables() {
    at_once(flavours::BOTH, |flavour| {
        let node = node_with(flavour);
        let restore = node.command("iptables-restore").stdin(USUAL_RULES);
        restore.run().success();
        let reference = node.network(lists::bridged(DUAL)).with_reference();
        reference.start(&node.pod("old").publish(Tcp, 9090, 80));
        let before = node.iptables();
        node.cleat(["install"])
            .arg(node.plugin_dir())
            .run()
            .success();
        assert!(!fs::exists(SETTINGS).unwrap());
        start_web(&node);
        assert_eq!(node.iptables(), before);
    });
}
