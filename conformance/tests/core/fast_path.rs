//! The default path is netlink alone.

use std::fs;

use cleat_conformance::Node;
use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, DUAL, Patch};
use serde_json::json;

/// A pod's life runs two plugins for each of ADD, CHECK and DEL.
const PLUGIN_RUNS: usize = 6;

/// Traces the named system calls of bridge and portmap over a pod's whole life.
/// The node's tools are on `PATH`, so a plugin that wanted one would find it.
fn traced(calls: &str) -> Vec<String> {
    let node = Node::boot();
    let list = lists::of([
        lists::bridge(DUAL).with(json!({"macspoofchk": true})),
        lists::portmap(),
    ]);
    let strace = [
        "strace",
        "-f",
        "-qq",
        "-A",
        "-o",
        "/run/trace",
        "-e",
        "signal=none",
        "-e",
        calls,
    ];
    let network = node.network(list).with_tools().with_wrapper(&strace);
    let pod = node
        .pod("pod")
        .publish(Tcp, 8080, 80)
        .publish(Udp, 8080, 80);
    network.start(&pod);
    node.assert_reaches("127.0.0.1", 8080, &pod);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    node.assert_clean();
    fs::read_to_string("/run/trace")
        .unwrap()
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn no_other_program_is_executed() {
    let executed = traced("trace=execve,execveat");
    assert_eq!(executed.len(), PLUGIN_RUNS, "{executed:#?}");
}

#[test]
fn nothing_sleeps() {
    // Each plugin's own execve shows that the trace covers its run.
    let calls = traced("trace=execve,nanosleep,clock_nanosleep");
    let runs = calls.iter().filter(|call| call.contains("execve("));
    assert_eq!(runs.count(), PLUGIN_RUNS, "{calls:#?}");
    let slept = calls.iter().any(|call| call.contains("nanosleep"));
    assert!(!slept, "{calls:#?}");
}

#[test]
fn a_pod_adds_elements_and_never_a_rule() {
    let node = Node::boot();
    let network = node.network(lists::bridged(DUAL));
    network
        .add(&node.pod("first").publish(Tcp, 8080, 80))
        .unwrap();
    let rules = node.nft("rule");
    network
        .add(&node.pod("second").publish(Tcp, 8081, 80))
        .unwrap();
    assert!(!rules.is_empty());
    assert_eq!(node.nft("rule"), rules);
    assert_eq!(node.iptables(), [""; 0]);
}
