//! `conditionsV4` and `conditionsV6`, and other text of the user's that reaches the node's tools.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Network, Node};
use serde_json::{Value, json};

use crate::step::run_step;

fn conditional(node: &Node, keys: Value) -> Network {
    node.network(lists::of([
        lists::bridge(DUAL),
        lists::portmap().with(keys),
    ]))
    .with_tools()
}

/// The keys must exclude the outside host in IPv4, and everyone else in IPv6.
#[track_caller]
fn assert_selects_callers(keys: Value) {
    let node = Node::boot();
    let outside = node.outside();
    node.serve(Tcp, 8080);
    let network = conditional(&node, keys);
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    network.start(&pod);
    outside.assert_reaches(Node::V4, 8080, &node);
    node.assert_reaches(Node::V4, 8080, &pod);
    pod.assert_reaches(Node::V4, 8080, &pod);
    outside.assert_reaches(Node::V6, 8080, &pod);
    node.assert_reaches(Node::V6, 8080, &node);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn conditions_in_iptables_syntax_select_callers() {
    assert_selects_callers(json!({
        "conditionsV4": ["!", "-s", Node::OUTSIDE_V4, "-m", "comment", "--comment", "two \"quoted\" words"],
        "conditionsV6": ["-s", Node::OUTSIDE_V6],
    }));
}

#[test]
fn conditions_in_nftables_syntax_select_callers() {
    assert_selects_callers(json!({
        "conditionsV4": ["ip", "saddr", "!=", "{ 192.0.2.1, 192.0.2.2 }"],
        "conditionsV6": [format!("ip6 saddr {}", Node::OUTSIDE_V6)],
    }));
}

#[test]
fn conditions_that_contradict_the_backend_are_code_7() {
    let node = Node::boot();
    let iptables = json!(["-s", "192.0.2.1"]);
    let nftables = json!(["ip6", "saddr", "::1"]);
    for keys in [
        json!({"backend": "nftables", "conditionsV4": iptables}),
        json!({"backend": "iptables", "conditionsV6": nftables}),
        json!({"conditionsV4": iptables, "conditionsV6": nftables}),
        json!({"backend": "nftables", "externalSetMarkChain": "KUBE-MARK-MASQ"}),
    ] {
        let network = conditional(&node, keys);
        let pod = node.pod("pod").publish(Tcp, 8080, 80);
        network.add(&pod).unwrap_err().assert_is(7, "tables");
        network.del(&pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn a_condition_that_the_tool_rejects_in_one_family_leaves_no_rule_in_the_other() {
    for keys in [
        json!({"conditionsV4": ["-s", "192.0.2.1"], "conditionsV6": ["--nonsense"]}),
        json!({"conditionsV4": ["ip saddr 192.0.2.1"], "conditionsV6": ["nonsense"]}),
    ] {
        let node = Node::boot();
        let network = conditional(&node, keys);
        let pod = node.pod("pod").publish(Tcp, 8080, 80);
        let bridged = run_step(&network, "ADD", 0, &pod, None).unwrap();
        let before = node.leftovers();
        let failure = run_step(&network, "ADD", 1, &pod, Some(&bridged)).unwrap_err();
        assert!(failure.message.contains("nonsense"), "{failure}");
        assert_eq!(node.leftovers(), before);
    }
}

#[test]
fn text_in_a_key_never_becomes_a_command() {
    let node = Node::boot();
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    for keys in [
        json!({"conditionsV4": ["-s", "192.0.2.1\n-N injected\n-A CNI-HOSTPORT-DNAT"]}),
        json!({"conditionsV4": ["-m", "comment", "--comment", "a\"\n-N injected\n-A OUTPUT -m comment --comment \"b"]}),
        json!({"conditionsV4": ["-m", "comment", "--comment", "$(touch /run/injected)\\"]}),
        json!({"externalSetMarkChain": "RETURN\n-N injected\n#"}),
        json!({"conditionsV4": ["counter; add table ip injected; add chain ip injected c; add rule ip injected c"]}),
        json!({"conditionsV4": ["counter\nadd table ip injected\n#"]}),
        json!({"conditionsV4": ["counter; }; }; table ip injected { chain c { counter"]}),
        json!({"conditionsV4": ["counter\n}\n}\ntable ip injected {\nchain c {\ncounter"]}),
    ] {
        let network = conditional(&node, keys.clone());
        // The plugin may refuse the text, or pass it on as one harmless word.
        if let Err(failure) = network.add(&pod) {
            failure.assert_is(7, "");
        }
        for object in [node.nft("table"), node.nft("chain")].concat() {
            assert_ne!(object["name"], "injected", "{keys}");
        }
        // nft does not show the chains of legacy iptables.
        assert!(!node.iptables().contains(&":injected".into()), "{keys}");
        assert!(!std::fs::exists("/run/injected").unwrap());
        network.del(&pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn odd_link_names_stay_names_on_every_backend() {
    for (backend, conditions) in [
        ("iptables", json!(["-s", "127.0.0.1"])),
        ("nftables", json!(["counter"])),
    ] {
        let node = Node::boot();
        let keys = json!({"bridge": "b\"r'#;$0", "macspoofchk": true, "ipMasqBackend": backend});
        let portmap =
            lists::portmap().with(json!({"conditionsV4": conditions, "backend": backend}));
        let firewall = json!({"type": "firewall", "ingressPolicy": "same-bridge"});
        let network = node
            .network(lists::of([lists::bridge(V4).with(keys), portmap, firewall]))
            .with_tools();
        let pod = node
            .pod("pod")
            .with_ifname("e\"t'h#;$0\\")
            .publish(Tcp, 8080, 80);
        network.start(&pod);
        node.assert_reaches("127.0.0.1", 8080, &pod);
        network.check(&pod).unwrap();
        network.del(&pod).unwrap();
        assert!(node.links_of_kind("veth").is_empty());
        assert!(node.leases("testnet").is_empty());
        assert!(node.cannot_reach(Tcp, "127.0.0.1", 8080));
    }
}
