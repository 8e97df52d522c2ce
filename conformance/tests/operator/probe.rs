//! `cleat doctor --probe`.

use std::fs;

use cleat_conformance::lists::{self, DUAL, V4};
use cleat_conformance::{Host, Node, Running, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::scene::Scene;

/// Serves `large.test`, whose answer is larger than the MTU.
fn start_dns(host: &Host) -> Running {
    let large = format!(
        "--txt-record=large.test{}",
        format!(",{}", "x".repeat(200)).repeat(10)
    );
    let options = [
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
        "--edns-packet-max=4096",
    ];
    let server = host.command("dnsmasq").args(options).arg(large).spawn();
    eventually("dnsmasq listens", || host.run("ss -Hlun").contains(":53"));
    server
}

/// Each step's name and result, and the detail of any that failed.
fn probe(scene: &Scene, options: &str) -> (Vec<String>, String) {
    let before = scene.leftovers();
    let reply = scene.cli(format!("doctor --json --probe {options}").trim_end());
    assert_eq!(scene.leftovers(), before);
    let steps = reply.json()["probe"]["steps"]
        .as_array()
        .cloned()
        .unwrap_or_else(|| panic!("{reply:?}"));
    let text = |step: &Value, key: &str| step[key].as_str().unwrap().to_owned();
    let failure: String = steps
        .iter()
        .filter(|step| step["result"] == "failed")
        .map(|step| text(step, "detail"))
        .collect();
    assert!(failure.is_empty() || reply.status.code() == Some(1));
    (
        steps
            .iter()
            .map(|step| format!("{} {}", text(step, "step"), text(step, "result")))
            .collect(),
        failure,
    )
}

#[test]
fn every_step_passes_on_a_healthy_node_and_nothing_is_left() {
    let scene = Scene::of(lists::bridged(DUAL));
    let outside = scene.outside();
    let _server = start_dns(&outside);
    let steps = [
        "attach",
        "gateway",
        "host port",
        "small DNS answer",
        "large DNS answer",
        "detach",
    ];
    for server in [Node::OUTSIDE_V4, Node::OUTSIDE_V6] {
        let (found, _) = probe(&scene, &format!("--dns {server} --dns-name large.test"));
        assert_eq!(found, steps.map(|step| format!("{step} passed")));
    }
    assert_eq!(
        probe(&scene, "--dns 192.0.2.1").0[3..5],
        ["small DNS answer passed", "large DNS answer skipped"]
    );
    assert!(
        scene
            .cli("doctor --probe")
            .success()
            .stdout
            .contains("ok      gateway: the pod's ping reaches 10.1.0.1, fd00:1::1")
    );
}

#[test]
fn a_routed_network_is_probed_too() {
    let scene = Scene::of(lists::of([lists::ptp(V4), lists::portmap()]));
    assert_eq!(
        probe(&scene, "--network testnet").0[..3],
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
    let (steps, failure) = probe(&scene, "");
    assert!(
        steps == ["attach failed"] && failure.contains("absent"),
        "{steps:?} {failure}"
    );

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
        let _server = start_dns(&outside);
        scene.run(&format!("iptables {rule}"));
        let (steps, _) = probe(&scene, "--dns 192.0.2.1 --dns-name large.test");
        assert_eq!(steps[steps.len() - 2..], [failed, "detach passed"]);
    }
}

#[test]
fn i3_an_answer_that_skips_nat_on_its_way_back_is_explained() {
    let scene = Scene::bridged();
    let dns = scene.start("dns");
    let _server = start_dns(&dns);
    scene.run("iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to-destination 10.1.0.2");
    assert_eq!(probe(&scene, "--dns 10.96.0.10").1, "");
    scene.set_sysctl("net/bridge/bridge-nf-call-iptables", "0");
    scene.run("ip link set cni0 type bridge nf_call_iptables 0");
    assert!(
        probe(&scene, "--dns 10.96.0.10")
            .1
            .contains("came from 10.1.0.2:53")
    );
}

/// A probe whose ADD has reached a last plugin, which waits until /run/go exists.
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
