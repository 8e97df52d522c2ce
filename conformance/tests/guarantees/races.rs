//! One call is held before each of its steps in turn, while others run.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::allocator::assert_range_is_full;
use cleat_conformance::configs::{OTHER, SMALL, SMALL_DUAL, WIDE, sized};
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{at_once, lists, unique};

use cleat_conformance::tracer::{Tracer, at_every_step};

/// A rival that has not finished by then is taken to be waiting for the held call's lock.
const HEAD_START: Duration = Duration::from_millis(250);

/// Runs `rival` while `held` stands before this step. Returns the outcomes of `held` and of `rival`,
/// or `None` if there is no such step.
fn interleave<H, R: Send>(
    step: usize,
    held: impl FnOnce(&mut Tracer) -> H,
    rival: impl FnOnce() -> R + Send,
) -> Option<(H, R)> {
    thread::scope(|scope| {
        let mut rival_thread = None;
        let start_rival = || {
            let (done, finished) = mpsc::channel();
            rival_thread = Some(scope.spawn(move || {
                let outcome = rival();
                // Nobody listens once the head start is over.
                _ = done.send(());
                outcome
            }));
            _ = finished.recv_timeout(HEAD_START);
        };
        let held_outcome = held(&mut Tracer::pausing_at(step, start_rival));
        let rival_outcome = rival_thread?.join().unwrap();
        Some((held_outcome, rival_outcome))
    })
}

#[test]
fn reclaiming_spares_an_add_that_is_half_done() {
    at_every_step(|step| {
        let bridge = sized(SMALL_DUAL, 2)["plugins"][0].clone();
        let scene = Scene::new(lists::of([bridge]));
        scene.kill(&scene.start("dead"));
        let pod = scene.pod("slow");
        let raced = interleave(
            step,
            |tracer| tracer.add(&scene.network, &pod),
            || scene.fill(),
        );
        let Some((slow, mut pods)) = raced else {
            return false;
        };
        match slow {
            Ok(added) => pods.push(Started::serving(pod, added)),
            // The rival may have taken both addresses first.
            Err(failure) => assert_range_is_full(&failure),
        }
        scene.assert_working(&pods);
        assert_eq!(pods.len(), 2, "{pods:?}");
        assert_eq!(scene.leased().len(), 4);
        true
    });
}

#[test]
fn many_adds_at_once_share_out_a_dead_range_exactly() {
    let scene = Scene::small(SMALL_DUAL);
    let mut pods = scene.fill();
    for _ in 0..5 {
        scene.kill_all(&pods);
        let outcomes = at_once(0..12, |_| scene.try_attach(scene.pod(&unique("rival"))));
        pods = outcomes.iter().flatten().cloned().collect();
        scene.assert_working(&pods);
        assert_eq!(pods.len(), SMALL, "{outcomes:#?}");
    }
    scene.assert_clean_without(&pods);
}

#[test]
fn an_add_that_is_half_done_keeps_its_gateway_through_a_subnet_change() {
    at_every_step(|step| {
        let old = Scene::new(lists::of([lists::bridge(WIDE)]));
        let new = old.with_list(lists::of([lists::bridge(OTHER)]));
        old.del(&old.start("earlier"));
        let pod = old.pod("slow");
        let raced = interleave(
            step,
            |tracer| tracer.add(&old.network, &pod),
            || new.start("rival"),
        );
        let Some((slow, rival)) = raced else {
            return false;
        };
        old.assert_working([&Started::serving(pod, slow.unwrap()), &rival]);
        true
    });
}

#[test]
fn a_late_del_that_is_half_done_spares_the_new_owner() {
    at_every_step(|step| {
        let scene = Scene::new(sized(SMALL_DUAL, 1));
        let outside = scene.outside();
        let old = scene.start_on("old", 8080);
        scene.kill(&old);
        let raced = interleave(
            step,
            |tracer| tracer.del(&scene.network, &old),
            || scene.start_on("new", 8080),
        );
        let Some((deleted, new)) = raced else {
            return false;
        };
        deleted.unwrap();
        assert_published(&outside, 8080, "new");
        assert_eq!(scene.leased(), new.added.addresses());
        scene.network.check(&new).unwrap();
        true
    });
}

#[test]
fn of_many_pods_that_ask_for_one_port_at_once_exactly_one_gets_it() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let mut rivals = vec![];
    for _ in 0..8 {
        rivals.push(scene.pod(&unique("rival")).publish(Tcp, 8080, 80));
    }
    let outcomes = at_once(rivals, |pod| scene.try_attach(pod));
    let winners: Vec<_> = outcomes.into_iter().filter_map(Result::ok).collect();
    assert_eq!(winners.len(), 1, "{winners:?}");
    assert_published(&outside, 8080, winners[0].name());
}

#[test]
fn an_add_that_is_repairing_a_flush_survives_another() {
    at_every_step(|step| {
        let scene = Scene::new(lists::of([lists::bridge(lists::V4)]));
        let pod = scene.pod("slow");
        let _first = scene.start("first");
        scene.run("nft flush ruleset");
        let raced = interleave(
            step,
            |tracer| tracer.add(&scene.network, &pod),
            || scene.run("nft flush ruleset"),
        );
        let Some((added, _)) = raced else {
            return false;
        };
        added.unwrap();
        true
    });
}
