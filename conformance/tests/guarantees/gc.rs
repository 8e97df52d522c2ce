//! GC removes each whole attachment that the runtime does not list.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::allocator::Allocator;
use cleat_conformance::configs::{OTHER, SMALL, SMALL_V4, WIDE, bridged_with, keeping, sized};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::Scene;
use serde_json::{Value, json};

#[test]
fn gc_removes_unlisted_attachments_dead_or_alive_and_keeps_the_listed() {
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.serve(Tcp, 8081);
    let kept = scene.start_on("kept", 8080);
    let alive = scene.start_on("alive", 8081);
    let dead = scene.start_on("dead", 8082);
    scene.kill(&dead);
    scene.modern().gc(&[&kept]).unwrap();
    assert!(alive.link("eth0").is_null());
    assert_published(&outside, 8080, "kept");
    assert_published(&outside, 8081, "node");
    scene.assert_clean_without([&kept]);
}

#[test]
fn gc_tells_one_containers_interfaces_apart() {
    let keys = json!({"isDefaultGateway": false, "isGateway": true});
    let scene = Scene::new(bridged_with(WIDE, keys));
    let eth0 = scene.start("c1");
    scene.network.add(&eth0.with_ifname("eth1")).unwrap();
    scene.modern().gc(&[&eth0]).unwrap();
    assert!(eth0.link("eth1").is_null());
    scene.assert_working([&eth0]);
    scene.assert_clean_without([&eth0]);
}

#[test]
fn gc_leaves_other_networks_on_the_same_bridge_alone() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let other = scene.with_list(lists::bridged(OTHER).with(json!({"name": "second"})));
    let _swept = scene.start_on("c1", 8080);
    let kept = other.start_on("c1", 8081);
    scene.modern().gc_everything().unwrap();
    assert_published(&outside, 8081, "c1");
    other.assert_clean_without([&kept]);
}

#[test]
fn gc_with_no_list_removes_nothing() {
    let scene = Scene::wide();
    let pod = scene.start_on("a", 8080);
    let before = scene.leftovers();
    scene.modern().gc_with(&json!({})).unwrap();
    assert_eq!(scene.leftovers(), before);
    scene.assert_working([&pod]);
}

#[test]
fn gc_goes_on_after_an_error_and_reports_it() {
    let scene = Scene::new(lists::bridged("10.1.0.0/24"));
    let pods = ["a", "b", "c", "d", "e"].map(|name| scene.start(name));
    // A mount point cannot be unlinked.
    let stuck = pods[2].lease_files()[0].display().to_string();
    scene.run(&format!("mount --bind {stuck} {stuck}"));
    let failure = scene.modern().gc_everything().unwrap_err();
    assert!(
        failure.message.contains(&pods[2].added.v4().to_string()),
        "{failure}"
    );
    assert_eq!(scene.leased(), pods[2].added.addresses());
    scene.run(&format!("umount {stuck}"));
    scene.modern().gc_everything().unwrap();
    scene.assert_clean();
}

#[test]
fn gc_is_forwarded_to_a_third_partys_ipam_with_the_list() {
    let keys = json!({"ipam": {"type": "recorder"}});
    let scene = Scene::new(bridged_with(SMALL_V4, keys));
    let scene = scene.with_script("recorder", r#"cat > "/run/recorded-$CNI_COMMAND""#);
    let kept = scene.pod("kept");
    scene.modern().gc(&[&kept]).unwrap();
    let sent: Value = serde_json::from_slice(&fs::read("/run/recorded-GC").unwrap()).unwrap();
    assert_eq!(
        sent["cni.dev/valid-attachments"],
        keeping([&kept])["cni.dev/valid-attachments"]
    );
}

#[test]
fn gc_frees_leases_that_no_proof_could() {
    let scene = Scene::small(SMALL_V4);
    let reference_pod = scene.with_reference().start_on("reference", 8080);
    Allocator::new(&scene, SMALL).add(&scene.pod("allocator").with_netns("dummy"));
    scene.kill(&reference_pod);
    scene.modern().gc_everything().unwrap();
    scene.assert_clean();
}

#[test]
fn gc_never_frees_an_address_that_a_reference_pod_goes_on_using() {
    let scene = Scene::new(sized(SMALL_V4, 1));
    let unlisted = scene.with_reference().start("unlisted");
    scene.modern().gc_everything().unwrap();
    let new = scene.fill();
    assert_eq!(
        new.len() + unlisted.links_of_kind("veth").len(),
        1,
        "one link has the one address"
    );
}
