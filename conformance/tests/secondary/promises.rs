//! What every plugin promises whose pods have no link on the node.

use cleat_conformance::configs::stem;
use cleat_conformance::lists::Patch;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Pod, vm};
use serde_json::{Value, json};

use crate::lan::{Lan, SLOTS, Subject, by_the_reference};

const VERSIONS: [&str; 7] = [
    "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0",
];

#[track_caller]
pub fn assert_has_no_link(pod: &Pod) {
    let devices = pod.enter(|| std::fs::read_to_string("/proc/thread-self/net/dev").unwrap());
    // There are two lines of headings, and loopback's.
    assert_eq!(devices.lines().count(), 3, "{devices}");
}

pub fn every_verb_works_in_every_version(lan: &Lan) {
    // Emulation is slow, and the versions differ in nothing that depends on the kernel.
    let stride = if vm::is_guest() { 3 } else { 1 };
    for version in VERSIONS.into_iter().step_by(stride) {
        let scene = lan.with_list(lan.network.list().clone().at_version(version));
        let pod = scene.attach(lan.new_pod());
        assert_eq!(pod.added["cniVersion"], version);
        assert_eq!(pod.added.cidrs().len(), 2);
        lan.assert_working([&pod]);
        if version >= "0.4.0" {
            scene.network.check(&pod).unwrap();
        }
        if version == "1.1.0" {
            scene.network.status().unwrap();
            scene.network.gc(&[&pod]).unwrap();
            scene.network.gc(&[]).unwrap();
            lan.assert_working([&pod]);
            scene.network.gc_everything().unwrap();
            assert_has_no_link(&pod);
        }
        scene.del(&pod);
        assert_has_no_link(&pod);
    }
}

/// Each suite adds a pod, which the other one checks and deletes.
pub fn a_swap_works_in_both_directions(lan: &Lan) {
    let destination = json!({"dst": "198.51.100.0/24"});
    let mut dns = json!({"nameservers": ["192.0.2.53"]});
    if lan.subject == Subject::Dummy {
        // The reference's dummy ignores the key.
        dns = Value::Null;
    }
    let ours = lan.with_keys(json!({
        "dns": dns,
        "ipam": {"routes": [destination, {"dst": "::/0"}]},
    }));
    let theirs = by_the_reference(&ours);
    let observe = |adder: &Scene, deleter: &Scene, version: &str| {
        let adder = adder.with_list(adder.network.list().clone().at_version(version));
        // Both suites then start from the same address.
        lan.lose_store();
        let pod = adder.attach(lan.new_pod());
        lan.assert_working([&pod]);
        let seen = appearance(&pod, &pod.added);
        if version == "1.0.0" {
            ours.network.check(&pod).unwrap();
        }
        deleter.del(&pod);
        assert_has_no_link(&pod);
        assert!(lan.leased().is_empty());
        lan.kill(&pod);
        seen
    };
    let versions = if vm::is_guest() { 1 } else { 3 };
    for version in &["1.0.0", "0.3.1", "0.2.0"][..versions] {
        let by_us = observe(&ours, &theirs, version);
        assert_eq!(by_us, observe(&theirs, &ours, version));
    }
    lan.cleat(["gc"]).run().success();
}

/// What a runtime and a pod see, without the parts that differ from pod to pod.
fn appearance(pod: &Pod, result: &Value) -> Value {
    let link = pod.link("eth0");
    let mut result = result.clone();
    if let Some(interface) = result.pointer_mut("/interfaces/0") {
        assert_eq!(interface["mac"].take(), link["address"]);
        assert_eq!(interface["sandbox"].take(), pod.netns());
    }
    if result["dns"] == json!({}) {
        result = result.with(json!({"dns": null}));
    }
    json!({
        "result": result,
        "link": [link["mtu"], link["flags"], link["linkinfo"]],
        "addresses": pod.addresses("eth0"),
        "routes": pod.routes(),
    })
}

pub fn a_del_with_no_namespace_removes_the_link(lan: &Lan) {
    let ours = lan.start_in(0);
    let theirs = lan.start_by_the_reference_in(1);
    ours.run("ip link set eth0 down");
    ours.run("ip link set eth0 name renamed");
    lan.del(&ours.with_netns(""));
    assert_has_no_link(&ours);
    lan.assert_working([&theirs]);

    lan.slot(1).del(&theirs.with_netns(""));
    // Nothing leads from the node to the reference's dummy or tap.
    if lan.subject.leads_to_the_lan() {
        assert_has_no_link(&theirs);
    }
    lan.kill(&theirs);
    assert!(lan.leased().is_empty());
}

pub fn a_failed_add_leaves_nothing(lan: &Lan) {
    let pod = lan.new_pod();
    let unreachable = json!([{"dst": "198.51.100.0/24", "gw": "203.0.113.1"}]);
    let scene = lan.with_keys(json!({"ipam": {"routes": unreachable}}));
    scene.refusal(&pod).assert_is(7, "ipam.routes[0]");
    assert_has_no_link(&pod);
    assert!(lan.leased().is_empty());

    pod.run("ip link add eth0 type bridge");
    lan.refusal(&pod).assert_is(100, "already exists");
    lan.del(&pod);
    assert_eq!(pod.links_of_kind("bridge"), ["eth0"]);
}

pub fn the_dead_give_way_and_the_living_do_not(lan: &Lan) {
    let mut pods = vec![lan.start_by_the_reference_in(0)];
    pods.extend((1..SLOTS).map(|slot| lan.start_in(slot)));
    let refused = lan.new_pod();
    let failure = lan.refusal(&refused);
    assert!([100, 101].contains(&failure.code), "{failure}");
    assert_has_no_link(&refused);
    lan.assert_working(&pods);

    // The kernel may still be removing their links when the next ADD comes.
    for slot in [0, 1] {
        pods[slot].vanish();
        pods[slot] = lan.start_in(slot);
    }
    lan.assert_working(&pods);
    for pod in &pods {
        lan.del(pod);
    }
}

/// No list is on disk, as under Multus.
pub fn the_commands_know_its_pods(lan: &Lan) {
    let live = lan.start_in(0);
    let dead = lan.start_in(1);
    lan.kill(&dead);
    let listing = lan.report("ls", 0);
    let mut states = vec![];
    for entry in listing["attachments"].as_array().unwrap() {
        assert_eq!(entry["podLinkKind"], lan.subject.kind());
        states.push(json!([entry["container"], entry["state"]]));
    }
    states.sort_by_key(|state| state[1].to_string());
    let expected = [
        json!([live.container_id, "alive"]),
        json!([dead.container_id, "dead"]),
    ];
    assert_eq!(states, expected);
    assert_eq!(problems(&lan.report("doctor", 1)), ["dead-lease"]);

    lan.report("gc", 0);
    assert_eq!(lan.leased(), live.added.addresses());
    assert!(problems(&lan.report("doctor", 0)).is_empty());
    lan.del(&live);
}

pub fn problems(report: &Value) -> Vec<&Value> {
    let findings = report["findings"].as_array().unwrap().iter();
    let problems = findings.filter(|finding| finding["severity"] == "problem");
    problems.map(|finding| &finding["check"]).collect()
}

pub fn check_sees_a_lost_address_and_another_link(lan: &Lan) {
    let pod = lan.start_in(0);
    let subnet = lan.subnets.split(' ').next().unwrap();
    pod.run("ip -4 address flush dev eth0");
    let failure = lan.network.check(&pod).unwrap_err();
    failure.assert_is(102, &format!("lacks the address {}", stem(subnet)));

    let mac = pod.added["interfaces"][0]["mac"].as_str().unwrap();
    pod.run("ip link delete eth0");
    pod.run(&format!("ip link add eth0 up address {mac} type bridge"));
    for address in pod.added.cidrs() {
        pod.run(&format!("ip address add {address} dev eth0"));
    }
    let failure = lan.network.check(&pod).unwrap_err();
    failure.assert_is(102, &format!("eth0 is no {}", lan.subject.kind()));
    lan.del(&pod);
    lan.kill(&pod);
}

const ALL: [fn(&Lan); 7] = [
    every_verb_works_in_every_version,
    a_swap_works_in_both_directions,
    a_del_with_no_namespace_removes_the_link,
    a_failed_add_leaves_nothing,
    the_dead_give_way_and_the_living_do_not,
    the_commands_know_its_pods,
    check_sees_a_lost_address_and_another_link,
];

/// They share one node, since a node is slow to set up in the guest.
pub fn assert_all(lan: &Lan) {
    for promise in ALL {
        promise(lan);
        assert!(lan.leased().is_empty());
    }
    lan.assert_clean();
}
