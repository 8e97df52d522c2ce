//! `cleat install` on a node whose pods the reference started.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Network, Node, Pod};
use serde_json::{Value, json};

use crate::fixtures::{runtime, shipped};
use crate::iptables::Iptables;
use crate::reference::full_list;

fn ours(node: &Node, main: Value) -> Network {
    node.network(full_list(main)).with_tools()
}

fn web(node: &Node, name: &str) -> Pod {
    node.pod(name).publish(Tcp, 8080, 80)
}

#[track_caller]
fn assert_takes_over(kind: Iptables, main: Value) {
    let node = kind.node();
    let outside = node.outside();
    outside.serve(Tcp, 80);
    let plugins = [
        "bridge",
        "ptp",
        "host-local",
        "portmap",
        "firewall",
        "tuning",
        "bandwidth",
    ];
    let dir = node.copy_reference_plugins("swapped", &plugins);
    let network = ours(&node, main).with_path(&[&dir]);
    let old = web(&node, "old");
    let new = node.pod("new").publish(Tcp, 8081, 80);
    let old_address = network.start(&old).v4();

    node.cleat(["install"]).arg(&dir).run().success();
    assert_ne!(network.start(&new).v4(), old_address);
    new.assert_reaches(old_address, 80, &old);
    for (port, pod) in [(8080, &old), (8081, &new)] {
        outside.assert_reaches(Node::V4, port, pod);
        node.assert_reaches("127.0.0.1", port, pod);
        pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
        network.check(pod).unwrap();
    }
    network.del(&old).unwrap();
    outside.assert_reaches(Node::V4, 8081, &new);
    network.del(&new).unwrap();
    node.assert_clean();
}

#[test]
fn bridge_pods_keep_running_pass_check_and_are_deleted_whole() {
    assert_takes_over(
        Iptables::Nft,
        lists::bridge(DUAL).with(json!({"macspoofchk": true})),
    );
}

#[test]
fn pods_on_legacy_iptables_are_taken_over() {
    assert_takes_over(Iptables::Legacy, lists::bridge(V4));
}

#[test]
fn ptp_pods_are_taken_over() {
    assert_takes_over(Iptables::Nft, lists::ptp(V4));
}

#[test]
fn del_of_a_vanished_reference_pod_needs_only_its_name() {
    let node = Node::boot();
    let network = ours(&node, lists::bridge(V4).with(json!({"macspoofchk": true})));
    let old = web(&node, "old");
    network.with_reference().add(&old).unwrap();
    node.kill(&old);
    network.forget(&old);
    let only_the_name = old
        .with_netns("")
        .with_capability("portMappings", json!([]));
    network.del(&only_the_name).unwrap();
    node.assert_clean();
}

#[test]
fn del_without_a_namespace_frees_no_address_that_a_reference_pod_still_holds() {
    let node = Node::boot();
    let network = ours(&node, lists::bridge(V4));
    let old = web(&node, "old");
    network.with_reference().add(&old).unwrap();
    network.del(&old.with_netns("")).unwrap();
    assert!(old.link("eth0").is_null());
    node.assert_clean();
}

#[test]
fn check_notices_that_a_reference_pod_lost_its_rules() {
    let node = Node::boot();
    let network = ours(&node, lists::bridge(V4));
    let old = web(&node, "old");
    network.with_reference().add(&old).unwrap();
    network.check(&old).unwrap();
    node.run("nft flush ruleset");
    network.check(&old).unwrap_err().assert_is(102, "");
}

#[test]
fn a_dead_reference_pods_rule_never_shadows_a_new_pods_port() {
    for kind in Iptables::PRESENT {
        let node = kind.node();
        let outside = node.outside();
        let network = ours(&node, lists::bridge("10.71.0.0/24"));
        let dead = web(&node, "dead");
        let new = web(&node, "new");
        network.with_reference().add(&dead).unwrap();
        dead.vanish();
        network.start(&new);
        outside.assert_reaches(Node::V4, 8080, &new);
        network.del(&dead).unwrap();
        node.assert_reaches("127.0.0.1", 8080, &new);
        network.del(&new).unwrap();
        node.assert_clean();
    }
}

#[test]
fn a_live_reference_pod_keeps_its_port() {
    let node = Node::boot();
    let network = ours(&node, lists::bridge(V4));
    let old = web(&node, "veteran");
    let new = web(&node, "new");
    network.with_reference().start(&old);
    network.add(&new).unwrap_err().assert_is(100, "veteran");
    network.del(&new).unwrap();
    node.assert_reaches("127.0.0.1", 8080, &old);
}

/// Flannel's own plugin is not packaged, so the test does its two steps: it saves the delegate's
/// config, and runs the delegate.
#[test]
fn a_pod_of_flannels_own_plugin_is_deleted_from_its_saved_config() {
    let node = Node::boot();
    let network = runtime(&node, shipped!("flannel"));
    let old = web(&node, "old");
    let keys = json!({"name": "cbr0", "cniVersion": "0.3.1"});
    let delegate = lists::bridge("10.244.3.0/24").with(keys.clone());
    node.write("/var/lib/cni/flannel/old", &delegate.to_string());
    network
        .with_list(lists::of([delegate, lists::portmap()]).with(keys))
        .with_reference()
        .add(&old)
        .unwrap();
    network.del(&old).unwrap();
    node.assert_clean();
}
