//! Reclaiming needs proof. A pod that only looks dead keeps its address and its port.

use std::fs::{self, File};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::Patch;
use cleat_conformance::{Node, Pod};
use serde_json::json;

use crate::scene::*;

/// The one address of the range, and port 8080, belong to the returned pod.
fn full_node() -> (Scene, Started) {
    let scene = Scene::new(sized(SMALL_DUAL, 1));
    let pod = scene.start_on("suspect", 8080);
    (scene, pod)
}

#[track_caller]
fn assert_kept(scene: &Scene, pod: &Started) {
    scene.assert_room_for(0, &[]);
    let elsewhere = bridged_with(OTHER, json!({"bridge": "cni1"})).with(json!({"name": "second"}));
    let (elsewhere, rival) = (
        scene.with_list(elsewhere),
        scene.pod("rival").publish(Tcp, 8080, 80),
    );
    elsewhere
        .try_attach(rival.clone())
        .unwrap_err()
        .assert_is(100, "suspect");
    elsewhere.del(&rival);
    assert_eq!(scene.leased(), pod.added.addresses());
}

#[test]
fn an_unmounted_namespace_that_something_still_holds_is_alive() {
    let (scene, pod) = full_node();
    let descriptor = File::open(pod.netns()).unwrap();
    let holder = scene.at("suspect", pod.netns());
    pod.stop_serving();
    holder.serve(Tcp, 80);
    pod.vanish();
    assert_kept(&scene, &pod);
    drop(descriptor);
    assert_kept(&scene, &pod);
    scene.assert_working([&pod]);

    holder.stop_serving();
    scene.await_removal(pod.added.host_link());
    scene.assert_room_for(1, &[]);
}

#[test]
fn a_pod_whose_veth_was_deleted_keeps_its_lease_while_its_namespace_lives() {
    let (scene, pod) = full_node();
    pod.run("ip link del eth0");
    assert_kept(&scene, &pod);
    scene.kill(&pod);
    scene.assert_room_for(1, &[]);
}

#[test]
fn a_pod_whose_host_veth_was_renamed_is_alive_and_its_del_finds_the_link() {
    let (scene, pod) = full_node();
    scene.run(&format!("ip link set {} down", pod.added.host_link()));
    scene.run(&format!(
        "ip link set {} name renamed0 up",
        pod.added.host_link()
    ));
    assert_kept(&scene, &pod);
    scene.assert_working([&pod]);
    scene.del(&pod.with_netns(""));
    scene.assert_clean();
}

#[test]
fn a_pod_whose_eth0_moved_to_another_namespace_is_alive() {
    let (scene, pod) = full_node();
    let next = scene.pod("next");
    pod.run(&format!("ip link set eth0 netns {}", next.netns()));
    scene.kill(&pod);
    assert_kept(&scene, &pod);
    scene.kill(&next);
    scene.assert_room_for(1, &[]);
}

#[test]
fn a_virtual_machine_with_no_address_on_eth0_is_alive() {
    let (scene, pod) = full_node();
    pod.become_a_vm();
    assert_kept(&scene, &pod);
    fs::remove_dir_all("/var/lib/cni").unwrap();
    scene.assert_room_for(0, &[]);
}

#[test]
fn new_namespaces_and_links_do_not_make_a_dead_pod_look_alive() {
    let (scene, pod) = full_node();
    let index = scene.link(pod.added.host_link())["ifindex"].clone();
    scene.kill(&pod);
    let stranger = scene.pod("stranger");
    scene.run(&format!(
        "ip link add uplink-new index {index} type veth peer name eth0 netns {}",
        stranger.netns()
    ));
    scene.write(pod.netns(), "");
    scene.run(&format!(
        "mount --bind {} {}",
        stranger.netns(),
        pod.netns()
    ));
    scene.links();
    scene.assert_room_for(1, &[]);
}

#[test]
fn a_live_pod_is_not_reclaimed_from_another_node_namespace() {
    let (scene, pod) = full_node();
    // The same files, /run included, seen from a network namespace where the pod's link is not.
    let other_node = scene.pod("other-node");
    let from_there = scene
        .network
        .with_wrapper(&["nsenter", &format!("--net={}", other_node.netns())]);
    let failure = from_there.add(&scene.pod("rival")).unwrap_err();
    assert!(
        failure.message.contains("no IP addresses available"),
        "{failure}"
    );
    assert_kept(&scene, &pod);
    scene.assert_working([&pod]);
}

/// Calls host-local as another suite's plugin does, and says whether it succeeded.
pub fn allocate(node: &Node, verb: &str, pod: &Pod, size: usize) -> bool {
    let config = json!({"cniVersion": "1.0.0", "name": "testnet", "type": "other", "ipam": ipam(SMALL_DUAL, size)});
    let call = node.plugin("host-local").request(verb, &config).pod(pod);
    // A caller that names its own namespace has to say that it means it.
    call.env("CNI_NETNS_OVERRIDE", "1").run().status.success()
}

#[test]
fn a_plain_allocators_lease_stays_until_its_del() {
    let scene = Scene::new(sized(SMALL_DUAL, 3));
    let callers = ["dummy", "/dev/null", "/proc/self/ns/net"]
        .map(|netns| scene.pod(&unique("caller")).with_netns(netns));
    for caller in &callers {
        assert!(
            allocate(&scene, "ADD", caller, 3),
            "with CNI_NETNS={}",
            caller.cni_netns
        );
        scene.kill(caller);
    }
    assert!(!allocate(&scene, "ADD", &scene.pod("rival"), 3));
    scene.assert_room_for(0, &[]);
    assert!(allocate(
        &scene,
        "DEL",
        &Pod::new(scene.at(callers[0].name(), "")),
        3
    ));
    scene.assert_room_for(1, &[]);
}

#[test]
fn another_suites_pod_keeps_its_lease_although_its_namespace_has_gone() {
    let scene = Scene::new(sized(SMALL_DUAL, 1));
    let pod = scene.pod("macvlan");
    assert!(allocate(&scene, "ADD", &pod, 1));
    scene.kill(&pod);
    assert!(!allocate(&scene, "ADD", &scene.pod("rival"), 1));
    scene.assert_room_for(0, &[]);
}

/// As under Multus, where another plugin's veth gives the namespace a small ID that the next one inherits.
#[test]
fn l1_a_dead_pod_of_a_secondary_network_is_reclaimed_although_its_namespace_id_is_reused() {
    let scene = Scene::small(SMALL_V4);
    let with_primary = |name: &str| {
        let pod = scene.pod(name).with_ifname("net1");
        scene.run(&format!(
            "ip link add {} type veth peer name eth0 netns {}",
            unique("uplink"),
            pod.netns()
        ));
        pod
    };
    let dead: Vec<Started> = (0..SMALL)
        .map(|_| scene.attach(with_primary(&unique("dead"))))
        .collect();
    scene.kill_all(&dead);
    let _heirs: Vec<_> = (0..SMALL).map(|_| with_primary(&unique("heir"))).collect();
    scene.assert_room_for(SMALL, &[]);
}
