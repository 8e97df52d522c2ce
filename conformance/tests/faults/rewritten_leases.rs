//! Another tool writes a new owner into a lease file in place. The directory's time does not change.

use std::fs;

use cleat_conformance::allocator::Allocator;
use cleat_conformance::configs::{each_family, sized};
use cleat_conformance::paths::STORE;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Pod, at_once};

/// The one address is leased to `old`, and then rewritten for `new`. The texts have one length.
fn rewritten(subnet: &str) -> (Scene, Pod, Pod) {
    let scene = Scene::new(sized(subnet, 1));
    let old = scene.pod("old");
    Allocator::of_subnets(&scene, subnet, 1).add(&old);
    fs::write(format!("{STORE}/{}", scene.leased()[0]), "new\r\neth0").unwrap();
    let new = scene.pod("new");
    (scene, old, new)
}

#[test]
fn the_new_owners_del_removes_a_rewritten_lease() {
    at_once(each_family(), |subnet| {
        let (scene, old, new) = rewritten(&subnet);
        Allocator::of_subnets(&scene, &subnet, 1).del(&new);
        assert_eq!(scene.leased().len(), 0);
        scene.del(&old);
        scene.assert_clean();
    });
}

#[test]
fn the_new_owners_del_through_bridge_removes_a_rewritten_lease() {
    at_once(each_family(), |subnet| {
        let (scene, old, new) = rewritten(&subnet);
        scene.del(&new);
        assert_eq!(scene.leased().len(), 0);
        scene.del(&old);
        scene.assert_clean();
    });
}

#[test]
fn the_old_owners_del_and_death_spare_a_rewritten_lease() {
    at_once(each_family(), |subnet| {
        let (scene, old, _) = rewritten(&subnet);
        let allocator = Allocator::of_subnets(&scene, &subnet, 1);
        scene.kill(&old);
        allocator.assert_full();
        allocator.del(&old.with_netns(""));
        allocator.assert_full();
    });
}
