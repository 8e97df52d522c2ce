//! `cleat doctor --probe`.

use std::fs;

use cleat_conformance::lists::{self, DUAL, V4};
use cleat_conformance::{Node, Running, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::scene::Scene;

struct Probe {
    /// Each step's name and result, such as `gateway passed`.
    steps: Vec<String>,
    /// The detail of the steps that failed.
    failure: String,
}

/// Runs the probe, and asserts that it leaves nothing behind.
fn probe(scene: &Scene, options: &str) -> Probe {
    let before = scene.leftovers();
    let reply = scene.cli(format!("doctor --json --probe {options}").trim_end());
    assert_eq!(scene.leftovers(), before);
    let report = reply.json();
    let Some(reported_steps) = report["probe"]["steps"].as_array() else {
        panic!("{reply:?}");
    };

    let mut steps = Vec::new();
    let mut failure = String::new();
    for step in reported_steps {
        let name = step["step"].as_str().unwrap();
        let result = step["result"].as_str().unwrap();
        steps.push(format!("{name} {result}"));
        if result == "failed" {
            assert_eq!(reply.status.code(), Some(1));
            failure += step["detail"].as_str().unwrap();
        }
    }
    Probe { steps, failure }
}

#[test]
fn every_step_passes_on_a_healthy_node_and_nothing_is_left() {
    let scene = Scene::of(lists::bridged(DUAL));
    let outside = scene.outside();
    let _server = outside.start_dns();
    let steps = [
        "attach",
        "gateway",
        "host port",
        "small DNS answer",
        "large DNS answer",
        "detach",
    ];
    for server in [Node::OUTSIDE_V4, Node::OUTSIDE_V6] {
        let found = probe(&scene, &format!("--dns {server} --dns-name large.test"));
        assert_eq!(found.steps, steps.map(|step| format!("{step} passed")));
    }
    assert_eq!(
        probe(&scene, "--dns 192.0.2.1").steps[3..5],
        ["small DNS answer passed", "large DNS answer skipped"]
    );
    let report = scene.cli("doctor --probe").success().stdout;
    assert!(report.contains("ok      gateway: the pod's ping reaches 10.1.0.1, fd00:1::1"));
}

#[test]
fn a_routed_network_is_probed_too() {
    let scene = Scene::of(lists::of([lists::ptp(V4), lists::portmap()]));
    assert_eq!(
        probe(&scene, "--network testnet").steps[..3],
        ["attach passed", "gateway passed", "host port passed"]
    );
    assert_eq!(
        scene.cli("doctor --probe --network other").status.code(),
        Some(2)
    );
}

#[test]
fn the_first_step_that_fails_is_reported() {
    let scene = Scene::of(lists::of([
        lists::bridge(V4),
        lists::portmap(),
        json!({"type": "absent"}),
    ]));
    let found = probe(&scene, "");
    assert_eq!(found.steps, ["attach failed"]);
    assert!(found.failure.contains("absent"), "{}", found.failure);

    for (rule, failed) in [
        ("-A INPUT -i cni0 -j DROP", "gateway failed"),
        ("-t nat -A OUTPUT -p tcp -j REDIRECT", "host port failed"),
        ("-P FORWARD DROP", "small DNS answer failed"),
        (
            "-A FORWARD -m length --length 1400: -j DROP",
            "large DNS answer failed",
        ),
    ] {
        let scene = Scene::bridged();
        let outside = scene.outside();
        let _server = outside.start_dns();
        scene.run(&format!("iptables {rule}"));
        let steps = probe(&scene, "--dns 192.0.2.1 --dns-name large.test").steps;
        assert_eq!(steps[steps.len() - 2..], [failed, "detach passed"]);
    }
}

#[test]
fn an_answer_that_skips_nat_on_its_way_back_is_explained() {
    let scene = Scene::bridged();
    let dns = scene.start("dns");
    let _server = dns.start_dns();
    scene.run("iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to-destination 10.1.0.2");
    let healthy = probe(&scene, "--dns 10.96.0.10");
    assert_eq!(healthy.failure, "");
    assert!(healthy.steps.contains(&"small DNS answer passed".into()));

    scene.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    scene.run("ip link set cni0 type bridge nf_call_iptables 0");
    let failure = probe(&scene, "--dns 10.96.0.10").failure;
    assert!(failure.contains("came from 10.1.0.2:53"), "{failure}");
}

/// Starts a probe, and returns when its ADD has reached the last plugin of [`slow_list`]. That plugin
/// waits until /run/go exists.
fn held_probe(scene: &Scene) -> Running {
    let wait = "[ $CNI_COMMAND != ADD ] || { touch /run/held; timeout 60 sh -c 'until [ -e /run/go ]; do sleep 0.01; done'; }";
    let script = format!(r#"{wait}; jq -c '.prevResult // {{supportedVersions: ["1.0.0"]}}'"#);
    scene.script(&scene.plugin_dir().join("slow"), &script);
    let running = scene.cleat(["doctor", "--probe"]).spawn();
    eventually("the probe's ADD is under way", || {
        fs::exists("/run/held").unwrap()
    });
    assert_eq!(scene.leases("testnet").len(), 1);
    running
}

fn slow_list() -> Value {
    lists::of([lists::bridge(V4), lists::portmap(), json!({"type": "slow"})])
}

#[test]
fn an_interrupted_probe_cleans_up() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let scene = Scene::of(slow_list());
        let running = held_probe(&scene);
        running.signal(signal);
        scene.write("/run/go", "");
        let reply = running.wait();
        assert!(
            reply.status.code() == Some(2) && reply.stdout.contains("interrupted"),
            "{reply:?}"
        );
        scene.assert_clean();
    }
}

#[test]
fn a_killed_probe_leaves_only_what_is_provably_dead() {
    let scene = Scene::of(slow_list());
    let running = held_probe(&scene);
    running.signal(Signal::SIGKILL);
    scene.write("/run/go", "");
    running.wait();
    eventually("the probe's link is gone", || {
        scene.links_of_kind("veth").is_empty()
    });
    scene.cli("gc").success();
    scene.assert_clean();
}
