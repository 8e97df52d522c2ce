//! Work that must not grow with the node, counted in system calls and in programs.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch, V4};
use cleat_conformance::{Network, Node, Pod, at_once};
use serde_json::{Value, json};

const TRACE: &str = "/run/trace";
const STRACE: [&str; 6] = ["strace", "-f", "-qq", "-A", "-o", TRACE];

/// The system calls that `work` has its programs make.
fn trace_of(work: impl FnOnce()) -> String {
    fs::write(TRACE, "").unwrap();
    work();
    let trace = fs::read_to_string(TRACE).unwrap();
    assert!(trace.contains("exit_group("), "{trace}");
    trace
}

fn saves_in(trace: &str) -> usize {
    trace.matches(r#"-save", "-t", "nat"]"#).count()
}

fn with_ports(pod: &Pod, count: u16) -> Pod {
    let mapping = |port| json!({"hostPort": 10_000 + port, "containerPort": 80, "protocol": "tcp"});
    let mappings: Value = (0..count).map(mapping).collect();
    pod.with_capability("portMappings", mappings)
}

fn on_iptables(node: &Node) -> Network {
    node.write("/etc/cni/cleat.json", r#"{"backend": "iptables"}"#);
    node.network(lists::bridged(V4)).with_tools()
}

fn numbered_pod(node: &Node, index: u16) -> Pod {
    let pod = node.kubernetes_pod(&format!("pod{index}"));
    pod.publish(Tcp, 8000 + index, 80)
}

#[test]
fn a_repeated_del_does_not_read_another_pods_ports() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    let gone = numbered_pod(&node, 0);
    network.add(&gone).unwrap();
    network.del(&gone).unwrap();
    let calls = || {
        trace_of(|| network.with_wrapper(&STRACE).del(&gone).unwrap())
            .lines()
            .count()
    };
    let other = node.pod("other");
    network.add(&with_ports(&other, 1)).unwrap();
    let beside_one = calls();
    network.del(&other).unwrap();
    network.add(&with_ports(&other, 5000)).unwrap();
    assert!(
        calls() <= beside_one + 5,
        "{} against {beside_one}",
        calls()
    );
}

#[test]
fn many_ports_take_no_system_call_each() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    network.add(&numbered_pod(&node, 0)).unwrap();
    let traced = network.with_wrapper(&STRACE);
    let large = with_ports(&node.pod("large"), 5000);
    let trace = trace_of(|| {
        traced.add(&large).unwrap();
        traced.del(&large).unwrap();
    });
    assert!(trace.lines().count() < 2500, "{}", trace.lines().count());
    assert!(!node.run("nft list ruleset").contains("14999"));
}

#[test]
fn an_add_reads_iptables_only_after_another_tools_change() {
    let node = Node::boot();
    let network = on_iptables(&node);
    let traced = network.with_wrapper(&STRACE);
    let first = numbered_pod(&node, 0);
    network.start(&first);
    let saves = |index| saves_in(&trace_of(|| _ = traced.start(&numbered_pod(&node, index))));
    assert_eq!(saves(1), 0);

    node.run("iptables -t nat -F CNI-HOSTPORT-DNAT");
    assert_eq!(saves(2), 1);
    node.assert_reaches("127.0.0.1", 8000, &first);
    assert_eq!(saves(3), 0);
}

#[test]
fn the_doctor_reads_iptables_no_more_often_for_many_pods_than_for_one() {
    at_once(["nft", "legacy"], |flavour| {
        let node = Node::boot();
        let network = on_iptables(&node);
        let tools = node.directory("tools");
        for program in ["iptables-save", "iptables-restore"] {
            node.run(&format!(
                "ln -s /usr/sbin/xtables-{flavour}-multi {}/{program}",
                tools.display()
            ));
        }
        let network = network.with_env("PATH", &tools.display().to_string());
        let saves = || {
            node.shell("nft add table other; nft delete table other");
            let doctor = node
                .cleat(["doctor"])
                .wrapped(&["strace", "-f", "-e", "trace=execve"]);
            saves_in(&doctor.run().success().stderr)
        };
        let pods: Vec<Pod> = (0..6).map(|index| numbered_pod(&node, index)).collect();
        network.add(&pods[0]).unwrap();
        let for_one = saves();
        for pod in &pods[1..] {
            network.add(pod).unwrap();
        }
        assert_eq!(for_one, 1);
        assert_eq!(saves(), for_one);
    });
}

#[test]
fn the_doctors_questions_to_the_kernel_grow_no_faster_than_the_networks() {
    let node = Node::boot();
    let mut pods = Vec::new();
    let mut questions_with = |networks: usize| {
        for number in pods.len()..networks {
            let bridge = lists::bridge(&format!("10.2.{number}.0/24"));
            let bridge = bridge.with(json!({"bridge": format!("br{number}"), "ipMasq": true}));
            let list = lists::of([bridge]).with(json!({"name": format!("net{number}")}));
            let pod = node.pod(&format!("pod{number}"));
            node.network(list).add(&pod).unwrap();
            pods.push(pod);
        }
        let doctor = node.cleat(["doctor"]).wrapped(&STRACE);
        let trace = trace_of(|| _ = doctor.run().success());
        trace.matches("sendto(").count()
    };
    let (few, many) = (questions_with(4), questions_with(24));
    assert!(few > 0 && many <= 6 * few, "{many} against {few}");
}
