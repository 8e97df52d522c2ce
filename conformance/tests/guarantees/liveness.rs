//! Reclaiming needs proof. A pod that only looks dead keeps its address and its port.

use std::fs::{self, File};

use cleat_conformance::Pod;
use cleat_conformance::Protocol::Tcp;
use cleat_conformance::allocator::{Allocator, assert_range_is_full};
use cleat_conformance::configs::{
    OTHER, SMALL, SMALL_DUAL, SMALL_V4, bridged_with, own_subnets, sized,
};
use cleat_conformance::lists::Patch;
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use serde_json::json;

/// The one address of the range, and port 8080, belong to the returned pod.
fn full_node() -> (Scene, Started) {
    let scene = Scene::new(sized(SMALL_DUAL, 1));
    let pod = scene.start_on("suspect", 8080);
    (scene, pod)
}

/// Asserts that no other pod can have the address or the port.
#[track_caller]
fn assert_kept(scene: &Scene, pod: &Started) {
    scene.assert_room_for(0, &[]);
    let elsewhere = bridged_with(OTHER, json!({"bridge": "cni1"})).with(json!({"name": "second"}));
    let elsewhere = scene.with_list(elsewhere);
    let rival = scene.pod("rival").publish(Tcp, 8080, 80);
    elsewhere.refusal(&rival).assert_is(100, "suspect");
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
    let link = pod.added.host_link();
    scene.run(&format!("ip link set {link} down"));
    scene.run(&format!("ip link set {link} name renamed0 up"));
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
    // Listing the links makes the kernel give the stranger's namespace an ID.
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
    assert_range_is_full(&failure);
    assert_kept(&scene, &pod);
    scene.assert_working([&pod]);
}

#[test]
fn a_plain_allocators_lease_stays_until_its_del() {
    let scene = Scene::new(sized(SMALL_DUAL, 3));
    let allocator = Allocator::new(&scene, 3);
    for (name, netns) in [
        ("first", "dummy"),
        ("second", "/dev/null"),
        ("third", "/proc/self/ns/net"),
    ] {
        let caller = scene.pod(name).with_netns(netns);
        allocator.add(&caller);
        scene.kill(&caller);
    }
    allocator.assert_full();
    scene.assert_room_for(0, &[]);
    allocator.del(&Pod::new(scene.at("first", "")));
    scene.assert_room_for(1, &[]);
}

#[test]
fn another_suites_pod_keeps_its_lease_until_its_namespace_has_gone() {
    let subnets = own_subnets();
    let scene = Scene::new(sized(&subnets, 1));
    let pod = scene.pod("macvlan");
    let allocator = Allocator::of_subnets(&scene, &subnets, 1);
    allocator.add(&pod);
    allocator.assert_full();
    scene.assert_room_for(0, &[]);
    scene.kill(&pod);
    scene.assert_room_for(1, &[]);
}

/// As under Multus, another plugin's veth gives each namespace a small ID that the next inherits.
#[test]
fn a_dead_pod_of_a_secondary_network_is_reclaimed_although_its_namespace_id_is_reused() {
    let scene = Scene::small(SMALL_V4);
    let mut dead = vec![];
    for _ in 0..SMALL {
        dead.push(scene.attach(scene.pod_with_primary_network("dead")));
    }
    scene.kill_all(&dead);
    for _ in 0..SMALL {
        scene.pod_with_primary_network("heir");
    }
    scene.assert_room_for(SMALL, &[]);
}
