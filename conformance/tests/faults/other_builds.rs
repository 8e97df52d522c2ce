//! The host-local on `CNI_PATH` is another build of Cleat, so bridge and ptp execute it.

use cleat_conformance::configs::{SMALL, own_subnets, routed, sized};
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Backend, at_once};

fn with_other_host_local(scene: &Scene) -> Scene {
    let dir = scene.copy_plugins("other-build", &["host-local"]);
    scene.run(&format!("truncate -s +1 {}/host-local", dir.display()));
    scene.with_path(&[dir.as_path(), scene.plugin_dir()])
}

#[test]
fn dead_pods_are_reclaimed_through_a_host_local_of_another_build() {
    for list in [sized, routed] {
        at_once(Backend::BOTH, |backend| {
            let scene = with_other_host_local(&Scene::new(list(&own_subnets(), SMALL)));
            scene.use_backend(backend);
            let outside = scene.outside();
            let live = [scene.start_on("live", 8080)];
            let mut dead = vec![scene.start_on("dead", 8081)];
            dead.extend(scene.fill());
            scene.kill_all(&dead);

            let heirs = scene.assert_room_for(dead.len(), &live);
            assert_published(&outside, 8080, "live");
            scene.assert_clean_without(live.iter().chain(&heirs));
        });
    }
}

#[test]
fn a_host_local_of_another_build_gives_out_no_live_address_after_the_store_is_lost() {
    at_once([sized, routed], |list| {
        let scene = with_other_host_local(&Scene::new(list(&own_subnets(), SMALL)));
        let old = scene.start_many("old", 2);
        scene.lose_store();
        let new = scene.assert_room_for(SMALL - old.len(), &old);
        scene.assert_clean_without(old.iter().chain(&new));
    });
}
