//! The bridge and the store are deleted under running pods. The pods are cut off, but still hold
//! their addresses.

use cleat_conformance::at_once;
use cleat_conformance::configs::{SMALL, each_family};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;

#[derive(Clone, Copy, Debug)]
enum Step {
    DeleteBridge,
    DeleteStore,
    DeleteRecords,
    /// A pod comes and goes.
    Add,
}

use Step::{Add, DeleteBridge, DeleteRecords, DeleteStore};

const ORDERS: [&[Step]; 5] = [
    &[DeleteBridge, DeleteStore],
    &[DeleteBridge, Add, DeleteStore],
    &[DeleteStore, Add, DeleteBridge],
    &[DeleteBridge, DeleteStore, DeleteRecords],
    &[DeleteBridge, Add, DeleteBridge, DeleteStore, Add],
];

fn take(scene: &Scene, step: Step) {
    match step {
        DeleteBridge => {
            scene.run("ip link del cni0");
        }
        DeleteStore => scene.lose_store(),
        DeleteRecords => scene.lose_records(),
        Add => scene.del(&scene.start("passer-by")),
    }
}

/// `starter` gives the runtime that starts the pods which are then cut off.
fn assert_addresses_stay_taken(starter: fn(&Scene) -> Scene) {
    for steps in ORDERS {
        at_once(each_family(), |subnet| {
            let scene = Scene::small(&subnet);
            let old = starter(&scene).start_many("old", 2);
            for step in steps {
                take(&scene, *step);
            }
            let new = scene.fill();
            for pod in &old {
                assert_not_given_to(&new, pod, steps);
                assert_eq!(pod.addresses("eth0"), pod.added.cidrs(), "{steps:?}");
            }
            assert_eq!(new.len(), SMALL - old.len(), "{steps:?}");
            scene.assert_working(&new);
            scene.assert_clean_without(old.iter().chain(&new));
        });
    }
}

#[track_caller]
fn assert_not_given_to(new: &[Started], holder: &Started, steps: &[Step]) {
    for pod in new {
        let is_shared = pod.added.addresses() == holder.added.addresses();
        assert!(!is_shared, "{pod:?} and {holder:?} after {steps:?}");
    }
}

#[test]
fn our_pods_keep_their_addresses_without_bridge_and_store() {
    assert_addresses_stay_taken(Scene::clone);
}

#[test]
fn the_references_pods_keep_their_addresses_without_bridge_and_store() {
    assert_addresses_stay_taken(Scene::with_reference);
}

#[test]
fn the_last_releases_pods_keep_their_addresses_without_bridge_and_store() {
    assert_addresses_stay_taken(Scene::with_released);
}

#[test]
fn a_cut_off_pods_address_is_refused_on_request_until_the_pod_dies() {
    at_once(each_family(), |subnet| {
        let scene = Scene::small(&subnet);
        let holder = scene.start("holder");
        take(&scene, DeleteBridge);
        take(&scene, DeleteStore);
        let address = holder.added.addresses()[0].to_string();
        let args = format!("IgnoreUnknown=1;IP={address}");
        let asker = scene.pod("asker").with_args(&args);
        scene.refusal(&asker).assert_is(100, &address);
        scene.del(&asker);

        scene.kill(&holder);
        let heir = scene.attach(asker);
        scene.assert_working([&heir]);
        scene.assert_clean_without([&heir]);
    });
}
