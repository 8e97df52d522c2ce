//! On code 50 from STATUS, CRI-O marks the node NotReady, and its pods can no longer be deleted.

use cleat_conformance::allocator::Allocator;
use cleat_conformance::at_once;
use cleat_conformance::configs::{each_family, routed, sized};
use cleat_conformance::scene::Scene;

#[test]
fn status_passes_when_kubernetes_pods_fill_the_range() {
    for list in [sized, routed] {
        at_once(each_family(), |subnet| {
            let scene = Scene::new(list(&subnet, 2));
            let pods = ["a", "b"].map(|name| scene.attach(scene.kubernetes_pod(name)));
            scene.assert_room_for(0, &pods);
            scene.modern().status().unwrap();
            scene.lose_records();
            scene.modern().status().unwrap();
            scene.assert_clean_without(&pods);
        });
    }
}

#[test]
fn host_local_alone_passes_status_when_kubernetes_pods_fill_the_range() {
    at_once(each_family(), |subnet| {
        let scene = Scene::small(&subnet);
        let allocator = Allocator::of_subnets(&scene, &subnet, 1);
        allocator.add(&scene.kubernetes_pod("web"));
        allocator.assert_full();
        allocator.status().unwrap();
    });
}

#[test]
fn host_local_alone_fails_status_when_other_pods_fill_the_range() {
    at_once(each_family(), |subnet| {
        let scene = Scene::small(&subnet);
        let allocator = Allocator::of_subnets(&scene, &subnet, 1);
        allocator.add(&scene.pod("web"));
        assert_eq!(allocator.status().unwrap_err().code, 50);
    });
}
