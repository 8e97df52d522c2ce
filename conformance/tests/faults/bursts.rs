//! The bursts of the bandwidth plugin.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::{Duration, Instant};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Network, Node, PATIENCE, Pod};
use serde_json::json;

const CONTAINERD: u64 = 4_294_967_295;
const CRI_O: u64 = 34_359_738_359;
const FIVE_MEGABYTES: u64 = 40_000_000;

fn shaped(node: &Node) -> Network {
    let bandwidth = json!({"type": "bandwidth", "capabilities": {"bandwidth": true}});
    node.network(lists::of([lists::bridge(V4), bandwidth]))
}

fn limited(pod: &Pod, rate: u64, burst: u64) -> Pod {
    let limits = json!({"ingressRate": rate, "ingressBurst": burst, "egressRate": rate, "egressBurst": burst});
    pod.with_capability("bandwidth", limits)
}

/// The bursts of the node's two token buckets, in bytes.
fn bursts(node: &Node) -> [u64; 2] {
    let mut bursts = Vec::new();
    for qdisc in node.list("tc -j qdisc") {
        if qdisc["kind"] == "tbf" {
            bursts.push(qdisc["options"]["burst"].as_u64().unwrap());
        }
    }
    bursts.try_into().unwrap()
}

#[test]
fn a_runtimes_placeholder_lets_no_more_pass_than_with_the_reference() {
    let node = Node::boot();
    let network = shaped(&node).with_tools();
    let reference = network.with_reference();
    let pod = node.pod("pod");
    for burst in [CONTAINERD, CRI_O] {
        // At the third rate, containerd's burst overflows to less than a second.
        for rate in [100_000, 10_000_000, 15_600_000, 1_000_000_000] {
            let pod = limited(&pod, rate, burst);
            reference.add(&pod).unwrap();
            let theirs = bursts(&node);
            network.check(&pod).unwrap();
            reference.del(&pod).unwrap();

            network.add(&pod).unwrap();
            let ours = bursts(&node);
            network.check(&pod).unwrap();
            network.del(&pod).unwrap();
            let most = theirs[0].min((rate / 8).max(128 * 1024));
            assert!(
                ours[0] <= most && ours[1] <= most,
                "{rate}: {ours:?}, {theirs:?}"
            );
            assert!(ours[0] > 9000 && ours[1] > 9000, "{rate}: {ours:?}");
        }
    }
}

#[test]
fn a_pod_of_containerds_is_slowed_after_a_seconds_traffic() {
    let node = Node::boot();
    let pod = limited(&node.pod("pod"), 10_000_000, CONTAINERD);
    let address = shaped(&node).start(&pod).v4();
    let mut socket = node.socket(Tcp, address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let server = SocketAddr::new(address, 80).into();
    socket.connect_timeout(&server, PATIENCE).unwrap();
    let started = Instant::now();
    // This is the burst, and as much again.
    socket.write_all(&vec![0; 2_500_000]).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let _ = io::copy(&mut socket, &mut io::sink());
    assert!(started.elapsed() > Duration::from_millis(800));
}

#[test]
fn a_chosen_burst_is_kept_and_check_compares_it() {
    let node = Node::boot();
    let network = shaped(&node);
    let pod = limited(&node.pod("pod"), 10_000_000, FIVE_MEGABYTES);
    let added = network.add(&pod).unwrap();
    assert_eq!(bursts(&node), [5_000_000; 2]);
    let ifb = node.links_of_kind("ifb").remove(0);
    for link in [added.host_link(), &ifb] {
        let change = format!("tc qdisc change dev {link} root tbf rate 10mbit latency 25ms burst");
        node.run(&format!("{change} 4000000"));
        network.check(&pod).unwrap_err().assert_is(102, "burst");
        node.run(&format!("{change} 5000000"));
        network.check(&pod).unwrap();
    }
}

#[test]
fn check_accepts_the_longest_burst_as_earlier_releases_set_it() {
    let node = Node::boot();
    let network = shaped(&node);
    let pod = node.pod("pod");
    // One bit less is no placeholder, so it is taken at its word.
    let as_released = limited(&pod, 10_000_000, CONTAINERD - 1);
    network.add(&as_released).unwrap();
    let as_sent = limited(&pod, 10_000_000, CONTAINERD);
    network.check(&as_sent).unwrap();
}
