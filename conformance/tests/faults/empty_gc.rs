//! CRI-O under Multus sends GC with a null or empty list as it starts, while pods run.

use cleat_conformance::allocator::Allocator;
use cleat_conformance::configs::{SMALL, own_subnets, routed, sized};
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, at_once, unique};
use serde_json::{Value, json};

fn lists_of_nothing() -> [Value; 2] {
    [Value::Null, json!([])]
}

fn gc(scene: &Scene, valid: &Value) {
    let keys = json!({"cni.dev/valid-attachments": valid});
    scene.modern().gc_with(&keys).unwrap();
}

/// `starter` gives the runtime that starts the pods, and `meanwhile` runs just before the GC.
fn assert_only_the_dead_go(starter: fn(&Scene) -> Scene, meanwhile: fn(&Scene)) {
    for (list, valid) in [sized, routed].into_iter().zip(lists_of_nothing()) {
        at_once(Backend::BOTH, |backend| {
            let scene = Scene::new(list(&own_subnets(), SMALL));
            scene.use_backend(backend);
            let outside = serving_outside(&scene);
            let starter = starter(&scene);
            let live = starter.start_on("live", 8080);
            scene.kill(&starter.start_on(&unique("dead"), 8081));
            meanwhile(&scene);

            gc(&scene, &valid);
            assert_eq!(scene.leased(), live.added.addresses());
            assert_published(&outside, 8080, "live");
            live.assert_gets_out();
            scene.assert_clean_without([&live]);
        });
    }
}

#[test]
fn a_list_of_nothing_spares_running_pods_and_removes_the_dead() {
    assert_only_the_dead_go(Scene::clone, |_| ());
}

#[test]
fn a_list_of_nothing_spares_running_pods_whose_records_are_lost() {
    assert_only_the_dead_go(Scene::clone, Scene::lose_records);
}

#[test]
fn a_list_of_nothing_spares_the_references_running_pods() {
    assert_only_the_dead_go(Scene::with_reference, |_| ());
}

#[test]
fn a_list_of_nothing_spares_the_last_releases_running_pods() {
    assert_only_the_dead_go(Scene::with_released, |_| ());
}

#[test]
fn a_list_of_nothing_spares_running_pods_of_another_vendor() {
    at_once(lists_of_nothing(), |valid| {
        let subnets = own_subnets();
        let scene = Scene::behind(Vendor::Macvlan, &subnets, SMALL);
        let outside = scene.outside();
        let live = scene.start_on("live", 8080);
        scene.kill(&scene.start_on("dead", 8081));

        // The packaged macvlan knows no GC, so this sends what a newer one would pass on.
        let allocator = Allocator::of_subnets(&scene, &subnets, SMALL);
        allocator.gc(&valid).unwrap();
        let keys = json!({"cni.dev/valid-attachments": valid});
        let portmap = scene.modern().call("GC", 1, keys).unwrap();
        portmap.run().success();

        assert_eq!(scene.leased(), live.added.addresses());
        assert_published(&outside, 8080, "live");
        scene.assert_clean_without([&live]);
    });
}

#[test]
fn a_dead_pod_goes_although_its_path_leads_to_another_namespace() {
    let scene = Scene::small(&own_subnets());
    let dead = scene.start_on("dead", 8080);
    scene.kill(&dead);
    let stranger = scene.pod("stranger");
    scene.write(dead.netns(), "");
    scene.run(&format!(
        "mount --bind {} {}",
        stranger.netns(),
        dead.netns()
    ));
    gc(&scene, &Value::Null);
    scene.assert_clean();
}

#[test]
fn the_ipam_is_told_which_pods_a_list_of_nothing_has_spared() {
    let scene = Scene::small(&own_subnets());
    let released = scene.with_released();
    let dir = scene.directory("older");
    let older = released.network.path()[0].join("host-local");
    scene.install_program(&older, &dir.join("host-local"));
    let scene = scene.with_path(&[dir.as_path(), scene.plugin_dir()]);
    let live = scene.start("live");
    gc(&scene, &json!([]));
    scene.assert_working([&live]);
    assert_eq!(scene.leased(), live.added.addresses());
}

#[test]
fn a_list_of_nothing_spares_a_pod_whose_namespace_is_in_use_at_another_path() {
    let scene = Scene::small(&own_subnets());
    let live = scene.start("live");
    scene.write("/run/elsewhere", "");
    scene.run(&format!("mount --bind {} /run/elsewhere", live.netns()));
    scene.run(&format!("umount --lazy {}", live.netns()));
    gc(&scene, &json!([]));
    scene.assert_working([&live]);
    assert_eq!(scene.leased(), live.added.addresses());
}

#[test]
fn a_list_of_nothing_spares_another_vendors_pods_whose_records_are_lost() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::behind(Vendor::Ptp, &own_subnets(), SMALL);
        scene.use_backend(backend);
        let outside = scene.outside();
        let live = scene.start_on("live", 8080);
        scene.lose_records();

        let keys = json!({"cni.dev/valid-attachments": null});
        let portmap = scene.modern().call("GC", 1, keys).unwrap();
        portmap.run().success();
        assert_published(&outside, 8080, "live");
        scene.assert_clean_without([&live]);
    });
}
