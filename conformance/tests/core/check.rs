//! CHECK compares an attachment with the kernel. Each test makes one thing drift.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch};
use cleat_conformance::{Node, Pod};
use serde_json::json;

/// Asserts that CHECK passes before `drift` and fails after it, and that DEL still cleans up.
/// `drift` gets the node, the pod and the name of its host link.
#[track_caller]
fn assert_noticed<T>(drift: impl FnOnce(&Node, &Pod, &str) -> T) {
    let node = Node::boot();
    let keys = json!({"mtu": 1400, "ipam": {"routes": [{"dst": "10.9.0.0/16"}]}});
    let network = node.network(lists::of([
        lists::bridge(DUAL).with(keys),
        lists::portmap(),
    ]));
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let added = network.add(&pod).unwrap();
    network.check(&pod).unwrap();
    drift(&node, &pod, added.host_link());
    network.check(&pod).unwrap_err().assert_is(102, "");
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn a_deleted_link_is_noticed() {
    assert_noticed(|_, pod, _| pod.run("ip link delete eth0"));
}

#[test]
fn a_pod_link_that_is_down_is_noticed() {
    assert_noticed(|_, pod, _| pod.run("ip link set eth0 down"));
}

#[test]
fn a_host_link_that_is_down_is_noticed() {
    assert_noticed(|node, _, link| node.run(&format!("ip link set {link} down")));
}

#[test]
fn a_port_taken_off_the_bridge_is_noticed() {
    assert_noticed(|node, _, link| node.run(&format!("ip link set {link} nomaster")));
}

#[test]
fn hairpin_turned_off_is_noticed() {
    assert_noticed(|node, _, link| {
        node.run(&format!("ip link set {link} type bridge_slave hairpin off"))
    });
}

#[test]
fn a_changed_mac_is_noticed() {
    assert_noticed(|_, pod, _| pod.run("ip link set eth0 address 02:00:00:00:00:66"));
}

#[test]
fn a_pod_mtu_above_its_veths_is_noticed() {
    assert_noticed(|_, pod, _| pod.run("ip link set eth0 mtu 1500"));
}

#[test]
fn a_bridge_that_is_down_is_noticed() {
    assert_noticed(|node, _, _| node.run("ip link set cni0 down"));
}

#[test]
fn a_deleted_bridge_is_noticed() {
    assert_noticed(|node, _, _| node.run("ip link delete cni0"));
}

#[test]
fn a_lost_gateway_is_noticed() {
    assert_noticed(|node, _, _| node.run("ip address delete 10.1.0.1/24 dev cni0"));
}

#[test]
fn a_lost_address_is_noticed() {
    assert_noticed(|_, pod, _| pod.run("ip address delete fd00:1::2/64 dev eth0"));
}

#[test]
fn a_lost_route_is_noticed() {
    assert_noticed(|_, pod, _| pod.run("ip route delete 10.9.0.0/16"));
}

#[test]
fn a_route_through_another_gateway_is_noticed() {
    assert_noticed(|_, pod, _| pod.run("ip route replace default via 10.1.0.99"));
}

#[test]
fn forwarding_turned_off_is_noticed() {
    assert_noticed(|node, _, _| node.set_sysctl("net/ipv4/ip_forward", "0"));
}

#[test]
fn one_lost_lease_of_two_is_noticed() {
    assert_noticed(|_, _, _| fs::remove_file("/var/lib/cni/networks/testnet/fd00:1::2").unwrap());
}

#[test]
fn a_lost_table_of_one_family_is_noticed() {
    assert_noticed(|node, _, _| node.run("nft delete table ip6 cleat"));
}

#[test]
fn emptied_chains_are_noticed() {
    assert_noticed(|node, _, _| node.run("nft flush table ip cleat"));
}

#[test]
fn a_lost_port_mapping_is_noticed() {
    assert_noticed(|node, _, _| {
        for map in node.nft("map") {
            if map["elem"].to_string().contains("8080") {
                let family = map["family"].as_str().unwrap();
                let name = map["name"].as_str().unwrap();
                node.run(&format!("nft flush map {family} cleat {name}"));
            }
        }
    });
}

#[test]
fn each_rule_of_bridge_is_checked_without_portmap() {
    for keys in [
        json!({"ipMasq": true}),
        json!({"ipMasq": false, "macspoofchk": true}),
    ] {
        let node = Node::boot();
        let network = node.network(lists::of([lists::bridge(DUAL).with(keys)]));
        let pod = node.pod("pod");
        network.add(&pod).unwrap();
        network.check(&pod).unwrap();
        node.run("nft flush ruleset");
        network.check(&pod).unwrap_err().assert_is(102, "");
    }
}

#[test]
fn what_others_add_to_a_pod_is_no_drift() {
    let node = Node::boot();
    let network = node.network(lists::bridged(DUAL));
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    network.add(&pod).unwrap();
    pod.run("ip address add 172.30.0.2/24 dev eth0");
    pod.run("ip route add 172.31.0.0/16 via 172.30.0.1");
    node.run("ip address add 172.30.0.1/24 dev cni0");
    network.check(&pod).unwrap();
}

#[test]
fn check_needs_prev_result() {
    let node = Node::boot();
    let network = node.network(lists::bridged(DUAL));
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    network.forget(&pod);
    network.check(&pod).unwrap_err().assert_is(7, "prevResult");
}
