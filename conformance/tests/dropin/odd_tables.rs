//! iptables tables that another tool has left in an odd state.

use cleat_conformance::Node;
use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch, V4};
use serde_json::json;

use crate::iptables::Iptables;

#[test]
fn a_rule_that_iptables_cannot_print_costs_no_other_rule() {
    let node = Iptables::Nft.node();
    let outside = node.outside();
    outside.serve(Tcp, 80);
    node.run("iptables -P FORWARD DROP");
    let network = node
        .network(lists::of([lists::bridge(V4), json!({"type": "firewall"})]))
        .with_tools();
    let old = node.pod("old");
    let first = node.pod("first");
    let second = node.pod("second");
    network.with_reference().add(&old).unwrap();
    node.run("iptables -A CNI-ADMIN -d 198.51.100.1 -j DROP");
    node.run("nft add rule ip filter FORWARD ct state invalid meta mark set ct mark drop");
    assert!(node.run("iptables-save -t filter").contains("incompatible"));

    for pod in [&first, &second] {
        network.add(pod).unwrap();
        network.check(pod).unwrap();
    }
    network.del(&first).unwrap();
    for pod in [&old, &second] {
        pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
    }
    let table = node.run("nft list table ip filter");
    for (text, count) in [
        ("jump CNI-FORWARD", 1),
        ("198.51.100.1", 1),
        ("10.1.0.3", 0),
    ] {
        assert_eq!(table.matches(text).count(), count, "{text} in {table}");
    }
}

#[test]
fn del_removes_every_copy_of_a_doubled_rule() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        let bridge = lists::bridge(V4).with(json!({"ipMasqBackend": "iptables"}));
        let network = node
            .network(lists::of([bridge, json!({"type": "firewall"})]))
            .with_tools();
        let pod = node.pod("pod");
        network.add(&pod).unwrap();
        let rules: String = node
            .run("iptables-save")
            .lines()
            .filter(|line| !line.starts_with(':'))
            .map(|line| format!("{line}\n"))
            .collect();
        node.command("iptables-restore")
            .arg("--noflush")
            .stdin(rules)
            .run()
            .success();
        let chain = node.run("iptables -S CNI-FORWARD");
        assert_eq!(chain.matches("-s 10.1.0.2/32").count(), 2, "{chain}");
        network.del(&pod).unwrap();
        node.assert_clean();
    }
}

#[test]
fn del_succeeds_although_the_chain_that_jumps_to_the_pods_cannot_be_printed() {
    let node = Iptables::Nft.node();
    let network = node
        .network(lists::of([lists::bridge(V4), json!({"type": "firewall"})]))
        .with_tools();
    let pod = node.pod("pod");
    network.with_reference().add(&pod).unwrap();
    for chain in ["nat POSTROUTING", "filter CNI-ADMIN"] {
        node.run(&format!(
            "nft add rule ip {chain} ct state invalid meta mark set ct mark"
        ));
    }
    assert!(node.run("nft list table ip filter").contains("10.1.0.2"));
    assert!(node.run("nft list table ip nat").contains("masquerade"));

    network.del(&pod).unwrap();
    assert!(node.leases("testnet").is_empty());
    assert!(!node.run("nft list table ip filter").contains("10.1.0.2"));
    assert!(!node.run("nft list table ip nat").contains("masquerade"));
}
