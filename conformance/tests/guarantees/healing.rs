//! Leases that the reference wrote carry no witness. They are taken only when nothing can hold them.

use std::fs::{self, File};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::allocator::Allocator;
use cleat_conformance::configs::{SMALL, SMALL_V4, SMALL_V6, bridged_with, ipam, sized};
use cleat_conformance::reach::assert_reaches;
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Node, at_once};
use serde_json::json;

/// A small range that the reference has filled.
fn inherited(subnets: &str) -> (Scene, Vec<Started>) {
    let scene = Scene::small(subnets);
    let pods = scene.with_reference().fill();
    assert_eq!(pods.len(), SMALL);
    (scene, pods)
}

#[test]
fn a_range_that_the_reference_filled_with_dead_pods_heals() {
    at_once(["10.71.0.0/29", "fd00:71::/125"], |subnets| {
        let (scene, pods) = inherited(subnets);
        let (live, dead) = pods.split_at(2);
        scene.kill_all(dead);
        let new = scene.assert_room_for(dead.len(), live);
        scene.assert_clean_without(live.iter().chain(&new));
    });
}

#[test]
fn a_healed_address_does_not_inherit_the_references_port() {
    let scene = Scene::new(sized("10.72.0.0/29", 1));
    let outside = scene.outside();
    let dead = scene.with_reference().start_on("dead", 8080);
    assert_reaches(&outside, Node::V4, 8080, "dead");
    scene.kill(&dead);
    let heir = scene.start("heir");
    assert!(outside.cannot_reach(Tcp, Node::V4, 8080));
    scene.assert_clean_without([&heir]);
}

#[test]
fn the_references_dead_leases_stay_while_the_range_has_room() {
    let scene = Scene::small(SMALL_V4);
    let dead = scene.with_reference().start("dead");
    scene.kill(&dead);
    scene.del(&scene.start("passer-by"));
    assert_eq!(scene.leased(), dead.added.addresses());
}

#[test]
fn a_reference_pod_with_no_address_on_eth0_casts_doubt_on_every_lease() {
    let (scene, pods) = inherited("10.73.0.0/29");
    pods[0].become_a_vm();
    scene.kill_all(&pods[1..]);
    scene.assert_room_for(0, &[]);
    scene.kill(&pods[0]);
    scene.assert_room_for(SMALL, &[]);
}

#[test]
fn a_reference_pod_in_an_unmounted_namespace_keeps_its_address() {
    let (scene, pods) = inherited(SMALL_V4);
    let _pin = File::open(pods[0].netns()).unwrap();
    pods[0].vanish();
    scene.kill_all(&pods[1..]);
    let kept = pods[0].added.v4();
    // Filling ends only at a full range, so the address would be given out here if it were free.
    for pod in scene.fill() {
        assert_ne!(pod.added.v4(), kept);
    }
    assert!(scene.leased().contains(&kept));
}

#[test]
fn a_reference_pod_on_another_bridge_keeps_its_address() {
    let scene = Scene::new(sized(SMALL_V4, 1));
    let keys = json!({"bridge": "cni1", "isDefaultGateway": false, "ipam": ipam(SMALL_V4, 1)});
    let _pod = scene
        .with_list(bridged_with(SMALL_V4, keys))
        .with_reference()
        .start("pod");
    scene.assert_room_for(0, &[]);
}

#[test]
fn a_live_reference_pods_address_is_not_given_out_after_the_store_is_deleted() {
    at_once([SMALL_V4, SMALL_V6], |subnets| {
        let scene = Scene::small(subnets);
        let old = ["a", "b"].map(|name| scene.with_reference().start(name));
        fs::remove_dir_all("/var/lib/cni").unwrap();
        scene.assert_room_for(SMALL - old.len(), &old);
    });
}

#[test]
fn host_local_alone_never_takes_the_references_leases() {
    let (scene, pods) = inherited(SMALL_V4);
    scene.kill_all(&pods);
    Allocator::new(&scene, SMALL).assert_full();
    assert_eq!(scene.leased().len(), SMALL);
}

#[test]
fn a_dead_pods_witness_does_not_condemn_the_references_next_lease_of_that_address() {
    // With the same container ID, the second lease has the very same text as the first.
    at_once(["first", "second"], |name| {
        let keys = json!({"ipMasq": false, "ipam": ipam(SMALL_V4, 1)});
        let scene = Scene::new(bridged_with(SMALL_V4, keys));
        let first = scene.start("first");
        scene.with_reference().del(&first);
        scene.kill(&first);
        let second = scene.with_reference().start(name);
        scene.assert_room_for(0, std::slice::from_ref(&second));
        assert_eq!(scene.leased(), second.added.addresses());
    });
}
