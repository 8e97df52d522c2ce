//! The ways back to the reference: `cleat rollback`, and another installer that replaces portmap.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Network, Node, ip, unique};
use serde_json::{Value, json};

use crate::iptables::Iptables;
use crate::reference::{self, full_list};

/// The names of the node's nftables tables, sorted.
fn table_names(node: &Node) -> Vec<String> {
    let mut names = Vec::new();
    for table in node.nft("table") {
        names.push(table["name"].as_str().unwrap().to_owned());
    }
    names.sort();
    names
}

fn has_our_table(node: &Node) -> bool {
    table_names(node).iter().any(|name| name.contains("cleat"))
}

#[track_caller]
fn assert_rolls_back(kind: Iptables, main: Value) {
    let node = kind.node();
    let outside = node.outside();
    outside.serve(Tcp, 80);
    let network = node.network(full_list(main)).with_tools();
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let dead = node.pod("dead").publish(Tcp, 8081, 80);
    network.start(&pod);
    network.add(&dead).unwrap();
    node.kill(&dead);

    if reference::backend().as_deref() != Some("iptables") {
        assert!(has_our_table(&node), "there is nothing to roll back");
    }

    for _ in 0..2 {
        node.cleat(["rollback"]).run().success();
        assert!(!has_our_table(&node), "{:?}", table_names(&node));
        assert_eq!(
            outside.assert_reaches(Node::V4, 8080, &pod),
            ip(Node::OUTSIDE_V4)
        );
        assert_eq!(
            pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside),
            ip(Node::V4)
        );
        node.assert_reaches("127.0.0.1", 8080, &pod);
    }

    let reference = network.with_reference();
    let later = node.pod("later").publish(Tcp, 8081, 80);
    reference.start(&later);
    outside.assert_reaches(Node::V4, 8081, &later);
    for pod in [&pod, &later] {
        reference.del(pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn after_rollback_pods_work_and_the_reference_deletes_them_cleanly() {
    assert_rolls_back(Iptables::Nft, lists::bridge(DUAL));
}

#[test]
fn rollback_works_on_legacy_iptables_with_ptp() {
    assert_rolls_back(Iptables::Legacy, lists::ptp(V4));
}

#[test]
fn rollback_keeps_the_mac_spoof_check() {
    let node = Node::boot();
    let network = node.network(lists::of([
        lists::bridge(V4).with(json!({"macspoofchk": true}))
    ]));
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    node.serve(Tcp, 80);
    node.cleat(["rollback"]).run().success();
    pod.assert_reaches("10.1.0.1", 80, &node);
    pod.run("ip link set eth0 address 02:00:00:00:00:66");
    // The node must forget the old MAC, or its answers would be lost with no check at all.
    node.run("ip neighbour flush dev cni0");
    assert!(pod.cannot_reach(Tcp, "10.1.0.1", 80));
    network.with_reference().del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn an_operator_who_stays_after_a_rollback_can_still_check_and_delete() {
    let node = Node::boot();
    let network = node.network(full_list(lists::bridge(V4))).with_tools();
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    network.add(&pod).unwrap();
    node.cleat(["rollback"]).run().success();
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn on_a_node_without_iptables_rollback_writes_the_references_nftables_rules() {
    let node = Iptables::Absent.node();
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    node.network(lists::bridged(V4)).start(&pod);
    node.cleat(["rollback"]).run().success();
    assert_eq!(
        table_names(&node),
        ["cni_hostport", "cni_plugins_masquerade"]
    );
    node.assert_reaches("127.0.0.1", 8080, &pod);
}

#[test]
fn a_rollback_that_cannot_write_the_references_rules_keeps_ours() {
    let node = Iptables::Nft.node();
    std::fs::remove_file("/etc/alternatives/iptables-restore").unwrap();
    node.script(
        "/etc/alternatives/iptables-restore".as_ref(),
        "echo 'out of memory' >&2; exit 1",
    );
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    node.network(lists::bridged(V4)).start(&pod);
    let reply = node.cleat(["rollback"]).run();
    assert!(
        !reply.status.success() && reply.stderr.contains("out of memory"),
        "{reply:?}"
    );
    node.assert_reaches("127.0.0.1", 8080, &pod);
}

/// The network with the reference's copies of these plugins ahead of ours.
fn with_theirs(node: &Node, network: &Network, plugins: &[&str]) -> Network {
    let theirs = node.copy_reference_plugins(&unique("theirs"), plugins);
    network.with_path(&[&theirs, node.plugin_dir()])
}

#[test]
fn our_bridge_removes_the_mappings_that_a_replaced_portmap_strands() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4)).with_tools();
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    network.add(&pod).unwrap();
    with_theirs(&node, &network, &["portmap"])
        .del(&pod)
        .unwrap();
    node.assert_clean();
}

/// The reference's ptp stands for Calico: a foreign main plugin that calls our host-local.
#[test]
fn behind_a_foreign_plugin_stranded_mappings_go_with_the_next_pod() {
    let node = Node::boot();
    let network = node
        .network(lists::of([lists::ptp(V4), lists::portmap()]))
        .with_tools();
    let before = with_theirs(&node, &network, &["ptp"]);
    let after = with_theirs(&node, &network, &["ptp", "portmap"]);
    let old = node.pod("old").publish(Tcp, 8080, 80);
    let new = node.pod("new");
    before.add(&old).unwrap();
    after.del(&old).unwrap();
    old.vanish();
    after.add(&new).unwrap();
    after.del(&new).unwrap();
    node.assert_clean();
}
