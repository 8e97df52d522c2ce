//! An upgrade from the last release, and a downgrade to it, under running pods.

use std::slice;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, own_subnets, routed, sized};
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, at_once, paths};

/// Runs `test` on bridge and ptp, with each backend.
fn on_each_network(test: impl Fn(&Scene) + Sync) {
    for list in [sized, routed] {
        at_once(Backend::BOTH, |backend| {
            let scene = Scene::new(list(&own_subnets(), SMALL));
            scene.use_backend(backend);
            test(&scene);
        });
    }
}

#[test]
fn the_last_releases_pods_are_checked_kept_repaired_and_deleted() {
    on_each_network(|scene| {
        let outside = serving_outside(scene);
        let old = scene.with_released().start_on("old", 8080);
        scene.network.check(&old).unwrap();

        let rival = scene.pod("rival").publish(Tcp, 8080, 80);
        scene.refusal(&rival).assert_is(100, "old");
        scene.del(&rival);
        assert_published(&outside, 8080, "old");

        scene.run("nft flush ruleset");
        let new = scene.assert_room_for(SMALL - 1, slice::from_ref(&old));
        assert_published(&outside, 8080, "old");
        old.assert_gets_out();
        scene.network.check(&old).unwrap();
        scene.assert_clean_without(new.iter().chain([&old]));
    });
}

#[test]
fn the_last_releases_dead_pods_are_reclaimed() {
    on_each_network(|scene| {
        let outside = scene.outside();
        let released = scene.with_released();
        let mut dead = vec![released.start_on("dead", 8080)];
        dead.extend(released.fill());
        scene.kill_all(&dead);

        let mut pods = vec![scene.start_on("heir", 8080)];
        pods.extend(scene.assert_room_for(SMALL - 1, &pods));
        assert_published(&outside, 8080, "heir");
        scene.assert_clean_without(&pods);
    });
}

#[test]
fn the_last_releases_live_pods_of_another_vendor_keep_address_and_port() {
    at_once(Vendor::ALL, |vendor| {
        let scene = Scene::behind(vendor, &own_subnets(), 2);
        let outside = scene.outside();
        let old = scene.with_released().start_on("old", 8080);
        let new = scene.assert_room_for(1, slice::from_ref(&old));
        assert_published(&outside, 8080, "old");
        scene.assert_clean_without(new.iter().chain([&old]));
    });
}

/// The last release fills the range, asks for the pod's port, collects garbage, and deletes the pod.
fn assert_downgrade_harms_no_pod(scene: &Scene) {
    let outside = scene.outside();
    let plain = scene.start_on("plain", 8080);
    let secondary = scene.pod_with_primary_network("secondary");
    let pods = [plain, scene.attach(secondary.publish(Tcp, 8081, 80))];
    let released = scene.with_released();

    let rival = scene.pod("rival").publish(Tcp, 8080, 80);
    released.refusal(&rival).assert_is(100, "plain");
    released.del(&rival);
    let fillers = released.assert_room_for(SMALL - pods.len(), &pods);
    scene.command(paths::released()).arg("gc").run().success();
    released.assert_room_for(0, &pods);
    assert_published(&outside, 8080, pods[0].name());
    assert_published(&outside, 8081, pods[1].name());
    released.assert_clean_without(pods.iter().chain(&fillers));
}

#[test]
fn the_last_release_takes_none_of_this_builds_pods_for_dead() {
    on_each_network(assert_downgrade_harms_no_pod);
}

#[test]
fn the_last_release_takes_none_of_this_builds_pods_of_another_vendor_for_dead() {
    for vendor in Vendor::ALL {
        at_once(Backend::BOTH, |backend| {
            let scene = Scene::behind(vendor, &own_subnets(), SMALL);
            scene.use_backend(backend);
            assert_downgrade_harms_no_pod(&scene);
        });
    }
}
