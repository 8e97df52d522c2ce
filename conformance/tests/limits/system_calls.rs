//! The count of system calls shows a slower ADD without a clock.

use std::fs;

use cleat_conformance::Node;
use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};

/// A little above today's count, for other kernels and C libraries. Lower it when the count falls.
const CEILING: usize = 400;
/// How often a link is asked whether it is up yet depends on the scheduler, so the best of several counts.
const TRIES: u16 = 5;

/// The calls of bridge, host-local and portmap for one pod with one host port, on a node with `pods` others.
fn warm_add(pods: u16) -> Vec<String> {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    let pod = |index: u16| {
        node.pod(&format!("pod{index}"))
            .publish(Tcp, 8000 + index, 80)
    };
    for index in 0..pods {
        network.add(&pod(index)).unwrap();
    }
    let traces = (pods..pods + TRIES).map(|index| {
        let (pod, trace) = (pod(index), format!("/run/trace{index}"));
        network
            .with_wrapper(&["strace", "-f", "-qq", "-A", "-o", &trace])
            .start(&pod);
        node.assert_reaches("127.0.0.1", 8000 + index, &pod);
        fs::read_to_string(trace)
            .unwrap()
            .lines()
            .map(String::from)
            .collect::<Vec<_>>()
    });
    traces.min_by_key(Vec::len).unwrap()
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
