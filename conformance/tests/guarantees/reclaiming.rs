//! When ADD reclaims, apart from a full range.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL_DUAL, sized};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Added, unique};

#[test]
fn a_requested_address_is_taken_from_a_dead_pod_but_not_from_a_live_one() {
    let scene = Scene::wide();
    // More pods than an ordinary call examines, so that only the request can lead to the dead one.
    let _crowd = scene.start_many("crowd", 12);
    for address_of in [Added::v4, Added::v6] {
        let holder = scene.start(&unique("holder"));
        let address = address_of(&holder.added);
        let asker = scene
            .pod(&unique("asker"))
            .with_args(&format!("IgnoreUnknown=1;IP={address}"));
        let failure = scene.refusal(&asker);
        assert!(failure.message.contains(&address.to_string()), "{failure}");
        scene.del(&asker);
        scene.kill(&holder);
        let heir = scene.attach(asker);
        assert_eq!(address_of(&heir.added), address);
        scene.assert_working([&heir]);
    }
}

#[test]
fn ordinary_calls_clear_a_large_range_a_few_pods_at_a_time() {
    let scene = Scene::wide();
    let live = scene.start_many("live", 8);
    let mut dead = vec![];
    for port in 8000..8024 {
        dead.push(scene.start_on(&unique("dead"), port));
    }
    scene.kill_all(&dead);
    scene.del(&scene.start("passer-by"));
    // Each pod has a lease in each of the two families.
    let dead_left = scene.leased().len() / 2 - live.len();
    assert!(dead_left > dead.len() / 2, "one call's work is bounded");
    for _ in 0..dead.len() {
        scene.del(&scene.start(&unique("passer-by")));
    }
    scene.assert_working(&live);
    scene.assert_clean_without(&live);
}

#[test]
fn a_pod_that_has_only_just_vanished_is_waited_for() {
    let scene = Scene::new(sized(SMALL_DUAL, 1));
    let mut old = scene.start_on("first", 8080);
    const TRIES: usize = 10;
    let mut prompt = 0;
    for _ in 0..TRIES {
        let pod = scene.pod(&unique("next")).publish(Tcp, 8080, 80);
        old.vanish();
        if let Ok(started) = scene.try_attach(pod.clone()) {
            prompt += 1;
            old = started;
        } else {
            scene.del(&pod);
            scene.await_removal(old.added.host_link());
            old = scene.attach(pod);
        }
    }
    // The wait is bounded, and a busy kernel can outlast it now and then.
    assert!(prompt > TRIES / 2, "only {prompt} of {TRIES} ADDs waited");
}
