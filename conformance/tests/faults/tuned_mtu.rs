//! The tuning plugin's `mtu`, at both ends of a veth, and an `mtu` that IPv6 cannot have.

use std::net::{IpAddr, UdpSocket};

use cleat_conformance::lists::{self, DUAL, V4};
use cleat_conformance::{Host, Network, Node, PATIENCE, ip, unique};
use serde_json::{Value, json};

fn tuned(node: &Node, first: Value, mtu: u32) -> Network {
    node.network(lists::of([first, json!({"type": "tuning", "mtu": mtu})]))
}

/// Asserts that a datagram arrives which fills several packets of any MTU.
#[track_caller]
fn assert_large_packets_pass(sender: &Host, receiver: &Host, address: IpAddr) {
    let server = receiver.enter(|| UdpSocket::bind((address, 0))).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let client = sender.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    let mut datagram = [0; 20_000];
    client
        .send_to(&datagram, server.local_addr().unwrap())
        .unwrap();
    assert_eq!(server.recv(&mut datagram).unwrap(), datagram.len());
}

#[test]
fn large_packets_pass_both_ways_and_del_puts_both_ends_back() {
    for first in [lists::bridge(V4), lists::ptp(V4)] {
        for mtu in [1300, 9000] {
            let node = Node::boot();
            let network = tuned(&node, first.clone(), mtu);
            let pod = node.pod("pod");
            let added = network.add(&pod).unwrap();
            assert_eq!(node.link(added.host_link())["mtu"], mtu);
            assert_large_packets_pass(&node, &pod, added.v4());
            assert_large_packets_pass(&pod, &node, ip("10.1.0.1"));
            network.check(&pod).unwrap();

            node.run(&format!("ip link set {} mtu 1400", added.host_link()));
            network.check(&pod).unwrap_err().assert_is(102, "host link");
            let del = network.step("DEL", 1, &pod, Some(&added)).unwrap();
            del.run().success();
            assert_eq!(pod.link("eth0")["mtu"], 1500);
            assert_eq!(node.link(added.host_link())["mtu"], 1500);
        }
    }
}

#[test]
fn the_bridges_other_pods_keep_their_mtu_and_their_ipv6_gateway() {
    for mtu in [1000, 1300, 9000] {
        let node = Node::boot();
        let neighbour = node.pod("neighbour");
        let added = node.network(lists::bridged(DUAL)).start(&neighbour);
        let network = tuned(&node, lists::bridge(DUAL), mtu);
        let pod = node.pod("pod");
        let assert_neighbour_is_unharmed = || {
            assert_eq!(node.link("cni0")["mtu"], 1500, "{mtu}");
            assert_large_packets_pass(&node, &neighbour, added.v4());
            node.assert_reaches(added.v6(), 80, &neighbour);
        };
        let host_link = network.add(&pod).unwrap().host_link().to_owned();
        assert_eq!(node.link(&host_link)["mtu"], mtu.max(1280));
        assert_neighbour_is_unharmed();
        network.del(&pod).unwrap();
        assert_neighbour_is_unharmed();
    }
}

#[test]
fn check_passes_on_a_pod_that_the_reference_tuned() {
    let node = Node::boot();
    let network = tuned(&node, lists::bridge(V4), 1300).with_tools();
    let pod = node.pod("pod");
    network.with_reference().add(&pod).unwrap();
    network.check(&pod).unwrap();
}

#[test]
fn an_mtu_that_the_kernel_refuses_is_named_with_a_remedy() {
    let node = Node::boot();
    for mtu in [10, 70_000] {
        let network = tuned(&node, lists::bridge(V4), mtu);
        let pod = node.pod("pod");
        let failure = network.add(&pod).unwrap_err();
        failure.assert_is(5, &format!("mtu: {mtu} is refused"));
        failure.assert_is(5, "use 68 to 65535");
        network.del(&pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn an_mtu_that_is_too_small_for_ipv6_is_named() {
    let node = Node::boot();
    node.run("ip link add uplink-lan up type veth peer name uplink-switch");
    let macvlan =
        json!({"type": "macvlan", "master": "uplink-lan", "ipam": lists::host_local(DUAL)});
    for mut plugin in [lists::bridge(DUAL), lists::ptp(DUAL), macvlan] {
        plugin["mtu"] = 1279.into();
        let network = node.network(lists::of([plugin]));
        let failure = network.add(&node.pod(&unique("small"))).unwrap_err();
        failure.assert_is(7, "mtu: the pod's link gets 1279, and IPv6 needs 1280");
        node.assert_clean();
    }
}
