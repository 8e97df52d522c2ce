//! STATUS answers 50 exactly when an ADD could get no address, where the pods are not the kubelet's.

use std::fs;

use cleat_conformance::at_once;
use cleat_conformance::configs::{SMALL_DUAL, SMALL_V4, SMALL_V6, WIDE, bridged_with, ipam, sized};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::scene::Scene;
use serde_json::json;

#[track_caller]
fn assert_not_ready(scene: &Scene) {
    assert_eq!(scene.modern().status().unwrap_err().code, 50);
}

#[test]
fn status_counts_a_dead_pods_address_as_free() {
    at_once([SMALL_V4, SMALL_V6], |subnets| {
        let scene = Scene::small(subnets);
        scene.modern().status().unwrap();
        let pods = scene.fill();
        assert_not_ready(&scene);
        scene.kill(&pods[3]);
        scene.modern().status().unwrap();
    });
}

#[test]
fn status_fails_when_one_family_is_full() {
    let roomy = ipam("10.1.0.0/24", 50);
    let tight = ipam(SMALL_V6, 1);
    let ranges = [&roomy["ranges"][0], &tight["ranges"][0]];
    let scene = Scene::new(bridged_with(SMALL_V4, json!({"ipam": {"ranges": ranges}})));
    let _pod = scene.start("only");
    assert_not_ready(&scene);
}

#[test]
fn status_counts_empty_leases_as_free() {
    let scene = Scene::small(SMALL_DUAL);
    scene.write_empty_leases();
    scene.modern().status().unwrap();
}

#[test]
fn status_counts_the_references_dead_leases_as_free() {
    let scene = Scene::new(sized("10.74.0.0/29", 1));
    let pod = scene.with_reference().start("pod");
    assert_not_ready(&scene);
    scene.kill(&pod);
    scene.modern().status().unwrap();
}

#[test]
fn status_counts_no_dead_pod_as_free_when_reclaiming_is_off() {
    let scene = Scene::small(SMALL_V4);
    scene.write(SETTINGS, r#"{"reclaim": false}"#);
    scene.kill_all(&scene.fill());
    assert_not_ready(&scene);
}

#[test]
fn status_counts_live_pods_whose_leases_were_lost() {
    let scene = Scene::small(SMALL_V4);
    let _pods = scene.fill();
    fs::remove_dir_all("/var/lib/cni").unwrap();
    assert_not_ready(&scene);
}

#[test]
fn status_passes_when_the_ranges_come_from_the_runtime() {
    let keys = json!({"capabilities": {"ipRanges": true}, "ipam": {"ranges": null}});
    let scene = Scene::new(bridged_with(WIDE, keys));
    scene.modern().status().unwrap();
}
