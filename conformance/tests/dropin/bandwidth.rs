//! The bandwidth plugin, with the rate measured on the wire.

use std::io::{self, Write};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::time::Instant;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Host, Network, Node, PATIENCE, ip};
use serde_json::{Value, json};

fn shaped(node: &Node, keys: Value) -> Network {
    let bandwidth = json!({"type": "bandwidth", "capabilities": {"bandwidth": true}}).with(keys);
    node.network(lists::of([lists::bridge(V4), bandwidth]))
}

fn both_ways() -> Value {
    json!({"ingressRate": 8_000_000, "ingressBurst": 160_000, "egressRate": 4_000_000, "egressBurst": 160_000})
}

/// The rate, in bits a second, of each token bucket on the node.
fn rates(node: &Node) -> Vec<u64> {
    let buckets = node
        .list("tc -j qdisc")
        .into_iter()
        .filter(|qdisc| qdisc["kind"] == "tbf");
    buckets
        .map(|bucket| bucket["options"]["rate"].as_u64().unwrap() * 8)
        .collect()
}

/// Sends one second's worth of data at `rate` bits a second, and times it.
/// Load can only slow it, so the lower bound is loose.
#[track_caller]
fn assert_flows_at(rate: usize, sender: &Host, address: IpAddr) {
    let mut socket = sender.socket(Tcp, address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
        .connect_timeout(&SocketAddr::new(address, 80).into(), PATIENCE)
        .unwrap();
    let start = Instant::now();
    socket.write_all(&vec![0; rate / 8]).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    // The server resets the connection once it has read the last byte.
    let _ = io::copy(&mut socket, &mut io::sink());
    let share = 1.0 / start.elapsed().as_secs_f64();
    println!(
        "{} sent at {:.0}% of {rate} bit/s",
        sender.name(),
        share * 100.0
    );
    assert!((0.25..1.1).contains(&share));
}

#[test]
fn traffic_flows_at_the_configured_rate_in_each_direction() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let added = shaped(&node, both_ways()).start(&pod);
    node.serve(Tcp, 80);
    assert_flows_at(8_000_000, &node, added.v4());
    assert_flows_at(4_000_000, &pod, ip("10.1.0.1"));
}

#[test]
fn only_an_egress_limit_needs_an_ifb_and_the_result_names_it() {
    let node = Node::boot();
    shaped(&node, json!({"ingressRate": 8000, "ingressBurst": 80_000}))
        .add(&node.pod("in"))
        .unwrap();
    assert_eq!(rates(&node), [8000]);
    assert_eq!(node.links_of_kind("ifb").len(), 0);
    let added = shaped(&node, json!({"egressRate": 16_000, "egressBurst": 80_000}))
        .add(&node.pod("out"))
        .unwrap();
    assert_eq!(rates(&node), [8000, 16_000]);
    assert_eq!(added["interfaces"][3]["name"], node.links_of_kind("ifb")[0]);
}

#[test]
fn no_limit_changes_nothing() {
    let node = Node::boot();
    let zeros = json!({"ingressRate": 0, "ingressBurst": 0, "egressRate": 0, "egressBurst": 0});
    for pod in [
        node.pod("plain"),
        node.pod("zeros").with_capability("bandwidth", zeros),
    ] {
        let network = shaped(&node, json!({}));
        network.add(&pod).unwrap();
        network.check(&pod).unwrap();
    }
    assert!(rates(&node).is_empty());
    assert!(node.links_of_kind("ifb").is_empty());
}

#[test]
fn limits_in_the_config_win_over_the_runtimes() {
    let node = Node::boot();
    let pod = node.pod("pod").with_capability("bandwidth", both_ways());
    shaped(&node, json!({"ingressRate": 8000, "ingressBurst": 80_000}))
        .add(&pod)
        .unwrap();
    assert_eq!(rates(&node), [8000]);
}

#[test]
fn a_rate_beyond_32_bits_of_bytes_is_kept() {
    let node = Node::boot();
    let rate = 100_000_000_000_u64;
    let limit = json!({"ingressRate": rate, "ingressBurst": u32::MAX});
    let network = shaped(&node, limit);
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    assert_eq!(rates(&node), [rate]);
    network.check(&pod).unwrap();
}

#[test]
fn an_impossible_limit_is_code_7_and_its_del_succeeds() {
    let node = Node::boot();
    let pod = node.pod("pod");
    for (keys, text) in [
        (json!({"ingressRate": 8000}), "ingress"),
        (json!({"egressBurst": 8000}), "egress"),
        (json!({"egressRate": -1, "egressBurst": 8000}), "egressRate"),
        (
            json!({"ingressRate": 8000, "ingressBurst": 1_u64 << 36}),
            "ingressBurst",
        ),
    ] {
        let network = shaped(&node, keys);
        network.add(&pod).unwrap_err().assert_is(7, text);
        network.del(&pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn check_notices_a_lost_or_changed_limit() {
    for drift in [
        "tc qdisc delete dev HOST root",
        "tc qdisc replace dev HOST root tbf rate 1mbit burst 20000 latency 25ms",
        "tc qdisc delete dev HOST clsact",
        "ip link delete IFB",
    ] {
        let node = Node::boot();
        let network = shaped(&node, both_ways());
        let pod = node.pod("pod");
        let added = network.add(&pod).unwrap();
        network.check(&pod).unwrap();
        let ifb = node.links_of_kind("ifb").remove(0);
        node.run(
            &drift
                .replace("HOST", added.host_link())
                .replace("IFB", &ifb),
        );
        network.check(&pod).expect_err(drift).assert_is(102, "");
    }
}

#[test]
fn each_interface_of_a_pod_has_its_own_limits() {
    let node = Node::boot();
    let network = shaped(&node, both_ways());
    let pod = node.pod("pod");
    let second = pod.with_ifname("eth1");
    network.add(&pod).unwrap();
    network.add(&second).unwrap();
    network.del(&second).unwrap();
    network.check(&pod).unwrap();
    assert_eq!(rates(&node), [8_000_000, 4_000_000]);
}

#[test]
fn a_dead_pods_ifb_goes_with_its_lease() {
    let node = Node::boot();
    let network = shaped(&node, both_ways());
    let dead = node.pod("dead").with_args("IgnoreUnknown=1;IP=10.1.0.9");
    let next = node.pod("next").with_args("IgnoreUnknown=1;IP=10.1.0.9");
    network.add(&dead).unwrap();
    dead.vanish();
    network.add(&next).unwrap();
    network.del(&next.with_netns("")).unwrap();
    node.assert_clean();
}
