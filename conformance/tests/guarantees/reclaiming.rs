//! When ADD reclaims, apart from a full range.

use cleat_conformance::Protocol::Tcp;

use crate::scene::*;

#[test]
fn a_requested_address_is_taken_from_a_dead_pod_but_not_from_a_live_one() {
    let scene = Scene::wide();
    // More pods than an ordinary call examines, so that only the request can lead to the dead one.
    let _crowd: Vec<_> = (0..12).map(|_| scene.start(&unique("crowd"))).collect();
    for family in 0..2 {
        let holder = scene.start(&unique("holder"));
        let address = holder.added.addresses()[family];
        let asker = scene
            .pod(&unique("asker"))
            .with_args(&format!("IgnoreUnknown=1;IP={address}"));
        scene.try_attach(asker.clone()).unwrap_err();
        scene.del(&asker);
        scene.kill(&holder);
        let heir = scene.attach(asker);
        assert_eq!(heir.added.addresses()[family], address);
        scene.assert_working([&heir]);
    }
}

#[test]
fn ordinary_calls_clear_a_large_range_a_few_pods_at_a_time() {
    let scene = Scene::wide();
    let live: Vec<_> = (0..8).map(|_| scene.start(&unique("live"))).collect();
    let dead: Vec<_> = (0..24)
        .map(|number| scene.start_on(&unique("dead"), 8000 + number))
        .collect();
    scene.kill_all(&dead);
    scene.del(&scene.start("passer-by"));
    assert!(
        scene.leased().len() > 2 * (live.len() + dead.len() / 2),
        "one call's work is bounded"
    );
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
    // The wait is bounded, and a busy kernel can outlast it now and then.
    let prompt = (0..10).filter(|_| {
        let pod = scene.pod(&unique("next")).publish(Tcp, 8080, 80);
        old.vanish();
        let first_try = scene.try_attach(pod.clone());
        let was_prompt = first_try.is_ok();
        old = first_try.unwrap_or_else(|_| {
            scene.del(&pod);
            scene.await_removal(old.added.host_link());
            scene.attach(pod)
        });
        was_prompt
    });
    assert!(prompt.count() > 5);
}
