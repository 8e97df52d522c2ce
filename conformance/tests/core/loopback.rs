//! The loopback plugin.

use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Network, Node};
use serde_json::json;

fn loopback(node: &Node) -> Network {
    node.network(lists::of([json!({"type": "loopback"})]))
}

#[test]
fn add_brings_lo_up_whatever_the_interface_name() {
    let node = Node::boot();
    let pod = node.pod("pod").with_ifname("eth7");
    let added = loopback(&node).start(&pod);
    let lo = json!({"name": "lo", "mac": "00:00:00:00:00:00", "sandbox": pod.netns()});
    assert_eq!(
        added["interfaces"][0].clone().with(json!({"mtu": null})),
        lo
    );
    assert_eq!(
        added["ips"],
        json!([{"address": "127.0.0.1/8", "interface": 0}, {"address": "::1/128", "interface": 0}])
    );
    pod.assert_reaches("127.0.0.1", 80, &pod);
    pod.assert_reaches("::1", 80, &pod);
}

#[test]
fn a_pod_without_ipv6_gets_only_127_0_0_1() {
    let node = Node::boot();
    let pod = node.pod("pod");
    pod.set_sysctl("net/ipv6/conf/all/disable_ipv6", "1");
    assert_eq!(loopback(&node).add(&pod).unwrap().cidrs(), ["127.0.0.1/8"]);
}

#[test]
fn later_in_a_list_it_passes_the_result_on() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let added = node
        .network(lists::of([lists::bridge(V4), json!({"type": "loopback"})]))
        .add(&pod)
        .unwrap();
    assert_eq!(added.cidrs(), ["10.1.0.2/24"]);
    assert!(pod.has_flag("lo", "UP"));
}

#[test]
fn check_fails_once_lo_is_down() {
    let node = Node::boot();
    let network = loopback(&node);
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    network.check(&pod).unwrap();
    pod.run("ip link set lo down");
    network.check(&pod).unwrap_err().assert_is(102, "lo");
}

#[test]
fn del_takes_lo_down_and_needs_no_namespace() {
    let node = Node::boot();
    let network = loopback(&node);
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    assert!(pod.has_flag("lo", "UP"));
    network.del(&pod).unwrap();
    assert!(!pod.has_flag("lo", "UP"));
    pod.vanish();
    network.del(&pod).unwrap();
    network.del(&pod.with_netns("")).unwrap();
    assert!(node.has_flag("lo", "UP"));
}
