//! The count of system calls shows a slower ADD without a clock.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::{Node, Pod};

/// A little above today's count, for other kernels and C libraries. Lower it when the count falls.
const CEILING: usize = 396;
/// The scheduler decides how often an ADD asks whether a link is up yet, so the test makes
/// several ADDs and takes the lowest count.
const TRIES: u16 = 5;
const FIRST_PORT: u16 = 8000;

/// The system calls of bridge, host-local and portmap for one pod with one host port, on a node
/// with `pods` others.
fn warm_add(pods: u16) -> Vec<String> {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    for index in 0..pods {
        network.add(&numbered_pod(&node, index)).unwrap();
    }
    let mut traces = Vec::new();
    for index in pods..pods + TRIES {
        let pod = numbered_pod(&node, index);
        let file = format!("/run/trace{index}");
        network
            .with_wrapper(&["strace", "-f", "-qq", "-A", "-o", &file])
            .start(&pod);
        node.assert_reaches("127.0.0.1", FIRST_PORT + index, &pod);
        let trace = fs::read_to_string(file).unwrap();
        assert_whole(&trace);
        traces.push(trace.lines().map(String::from).collect());
    }
    traces.into_iter().min_by_key(Vec::len).unwrap()
}

fn numbered_pod(node: &Node, index: u16) -> Pod {
    node.pod(&format!("pod{index}"))
        .publish(Tcp, FIRST_PORT + index, 80)
}

/// A trace that misses calls would pass under any ceiling. A whole one shows the start, the
/// netlink socket and the exit of both bridge and portmap.
fn assert_whole(trace: &str) {
    for call in ["execve(", "socket(AF_NETLINK", "exit_group(0"] {
        assert!(
            trace.matches(call).count() >= 2,
            "the trace lacks {call}:\n{trace}"
        );
    }
}

#[test]
fn a_warm_add_stays_under_the_ceiling_of_system_calls_as_the_node_fills() {
    for pods in [10, 100] {
        let calls = warm_add(pods);
        println!("{} calls with {pods} pods", calls.len());
        assert!(
            calls.len() <= CEILING,
            "{} calls with {pods} pods:\n{}",
            calls.len(),
            calls.join("\n")
        );
    }
}
