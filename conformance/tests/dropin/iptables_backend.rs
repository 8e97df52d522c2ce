//! Masquerade and host ports through the node's iptables, in the reference's chains.

use std::fs;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::{Network, Node, ip};
use serde_json::{Value, json};

use crate::iptables::{Iptables, in_both_families};

fn on_iptables(node: &Node, subnets: &str, portmap_keys: Value) -> Network {
    let bridge = lists::bridge(subnets).with(json!({"ipMasqBackend": "iptables"}));
    let portmap = lists::portmap()
        .with(json!({"backend": "iptables"}))
        .with(portmap_keys);
    node.network(lists::of([bridge, portmap])).with_tools()
}

#[test]
fn ports_and_masquerade_work_and_del_removes_them() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        let outside = node.outside();
        outside.serve(Tcp, 80);
        let network = on_iptables(&node, DUAL, json!({}));
        let pod = node.pod("pod").publish(Tcp, 8080, 80);
        network.start(&pod);
        for (near, far) in [(Node::V4, Node::OUTSIDE_V4), (Node::V6, Node::OUTSIDE_V6)] {
            assert_eq!(outside.assert_reaches(near, 8080, &pod), ip(far));
            assert_eq!(pod.assert_reaches(far, 80, &outside), ip(near));
            pod.assert_reaches(near, 8080, &pod);
        }
        node.assert_reaches("127.0.0.1", 8080, &pod);
        assert!(in_both_families(&node, "-t nat -S").contains("--to-destination [fd00:1::2]:80"));
        network.check(&pod).unwrap();
        network.forget(&pod);
        let only_the_name = pod
            .with_netns("")
            .with_capability("portMappings", json!([]));
        network.del(&only_the_name).unwrap();
        node.assert_clean();
    }
}

/// nerdctl and Lima read these chains, and the reference's DEL looks for these very rules.
#[test]
fn the_chains_and_comments_are_the_references() {
    let ours = rules_written_by(Network::clone);
    let theirs = rules_written_by(Network::with_reference);
    assert!(
        theirs.iter().any(|rule| rule.contains("--dport 8080")),
        "{theirs:#?}"
    );
    for rule in theirs {
        assert!(ours.contains(&rule), "{rule} is missing from {ours:#?}");
    }
}

/// The node's chains and rules after these plugins have added a pod with many ports.
fn rules_written_by(plugins: fn(&Network) -> Network) -> Vec<String> {
    let node = Iptables::Nft.node();
    let mut pod = node
        .pod("pod")
        .publish(Tcp, 8080, 80)
        .publish_on("192.0.2.10", Udp, 5353, 53);
    for port in 9000..9020 {
        pod = pod.publish(Tcp, port, port);
    }
    let network = on_iptables(&node, V4, json!({"markMasqBit": 5}));
    plugins(&network).add(&pod).unwrap();
    node.iptables()
}

#[test]
fn each_plugin_restores_once_a_family() {
    let node = Iptables::Nft.node();
    let strace = [
        "strace",
        "-f",
        "-qq",
        "-z",
        "-A",
        "-o",
        "/run/trace",
        "-e",
        "trace=execve",
    ];
    let mut pod = node.pod("pod");
    for port in 9000..9050 {
        pod = pod.publish(Tcp, port, 80);
    }
    on_iptables(&node, DUAL, json!({}))
        .with_wrapper(&strace)
        .add(&pod)
        .unwrap();
    let trace = fs::read_to_string("/run/trace").unwrap();
    for program in ["iptables-restore", "ip6tables-restore"] {
        let runs = trace.matches(&format!("/{program}\", [")).count();
        assert_eq!(runs, 2, "{program} in {trace}");
    }
}

#[test]
fn the_node_wide_setting_chooses_the_backend_and_a_key_in_the_list_wins() {
    let node = Iptables::Nft.node();
    node.write(SETTINGS, r#"{"backend": "iptables"}"#);
    let native = [
        lists::bridge(V4).with(json!({"ipMasqBackend": "nftables"})),
        lists::portmap().with(json!({"backend": "nftables"})),
    ];
    let network = node.network(lists::of(native)).with_tools();
    let pod = node.pod("pod").publish(Tcp, 8081, 80);
    network
        .add(&node.pod("native").publish(Tcp, 8080, 80))
        .unwrap();
    assert_eq!(node.iptables(), [""; 0]);
    let network = network.with_list(lists::bridged(V4));
    let before = node.leases("testnet");
    network.add(&pod).unwrap();
    let rules = node.iptables().join("\n");
    assert!(rules.contains("--to-destination 10.1.0.3:80"), "{rules}");
    assert!(rules.contains("-A POSTROUTING -s 10.1.0.3/32"), "{rules}");

    fs::remove_file(SETTINGS).unwrap();
    network.del(&pod).unwrap();
    assert!(
        !node.iptables().join("\n").contains("10.1.0.3"),
        "DEL follows the ADD, not today's setting"
    );
    assert_eq!(node.leases("testnet"), before);
}

#[test]
fn a_port_has_one_live_owner_across_backends() {
    let node = Iptables::Nft.node();
    let iptables = on_iptables(&node, V4, json!({}));
    let native = node.network(lists::bridged(V4)).with_tools();
    let mut holder = node.pod("holder").publish(Tcp, 8080, 80);
    iptables.add(&holder).unwrap();
    for (name, network) in [
        ("second", &iptables),
        ("third", &native),
        ("fourth", &iptables),
    ] {
        let pod = node.pod(name).publish(Tcp, 8080, 80);
        network.add(&pod).unwrap_err().assert_is(100, holder.name());
        network.del(&pod).unwrap();
        holder.vanish();
        network.start(&pod);
        node.assert_reaches("127.0.0.1", 8080, &pod);
        holder = pod;
    }
}

#[test]
fn check_notices_a_flushed_chain() {
    for chain in ["PREROUTING", "POSTROUTING", "CNI-HOSTPORT-DNAT"] {
        let node = Iptables::Nft.node();
        let network = on_iptables(&node, V4, json!({}));
        let pod = node.pod("pod").publish(Tcp, 8080, 80);
        network.add(&pod).unwrap();
        node.run(&format!("iptables -t nat -F {chain}"));
        network.check(&pod).expect_err(chain).assert_is(102, "");
        network.del(&pod).unwrap();
        node.assert_clean();
    }
}

#[test]
fn external_set_mark_chain_leaves_masquerading_to_its_owner() {
    let node = Iptables::Nft.node();
    node.run("iptables -t nat -N KUBE-MARK-MASQ");
    node.run("iptables -t nat -A KUBE-MARK-MASQ -j MARK --or-mark 0x4000");
    let portmap = lists::portmap().with(json!({"externalSetMarkChain": "KUBE-MARK-MASQ"}));
    let network = node
        .network(lists::of([
            lists::bridge(V4).with(json!({"ipMasq": false})),
            portmap,
        ]))
        .with_tools();
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    network.start(&pod);
    assert!(pod.cannot_reach(Tcp, "10.1.0.1", 8080));
    node.run("iptables -t nat -A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE");
    pod.assert_reaches("10.1.0.1", 8080, &pod);
    network.del(&pod).unwrap();
    assert!(
        node.run("iptables -t nat -S KUBE-MARK-MASQ")
            .contains("-j MARK")
    );
    node.assert_clean();
}

#[test]
fn a_node_without_iptables_says_so_and_keeps_nothing() {
    let node = Iptables::Absent.node();
    let network = on_iptables(&node, V4, json!({}));
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let failure = network.add(&pod).unwrap_err();
    failure.assert_is(5, "iptables");
    node.assert_clean();
    network.del(&pod).unwrap();
}
