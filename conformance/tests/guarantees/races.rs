//! One call is held before each of its steps in turn, while others run.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists;

use crate::parallel::at_once;
use crate::scene::*;
use crate::tracer::{Tracer, at_every_step};

/// A rival that has not finished by then is taken to be waiting for the held call's lock.
const HEAD_START: Duration = Duration::from_millis(250);

/// Runs `rival` while `held` stands before this step. `None` if there is no such step.
fn interleave<H, R: Send>(
    step: usize,
    held: impl FnOnce(&mut Tracer) -> H,
    rival: impl FnOnce() -> R + Send,
) -> Option<(H, R)> {
    thread::scope(|scope| {
        let mut started = None;
        let first = held(&mut Tracer::pausing_at(step, || {
            let (running, finished) = mpsc::channel::<()>();
            started = Some(scope.spawn(move || (rival(), drop(running)).0));
            _ = finished.recv_timeout(HEAD_START);
        }));
        Some((first, started?.join().unwrap()))
    })
}

#[test]
fn l11_reclaiming_spares_an_add_that_is_half_done() {
    at_every_step(|step| {
        let scene = Scene::new(lists::of([sized(SMALL_DUAL, 2)["plugins"][0].clone()]));
        scene.kill(&scene.start("dead"));
        let pod = scene.pod("slow");
        let Some((slow, mut pods)) = interleave(
            step,
            |tracer| tracer.add(&scene.network, &pod),
            || scene.fill(),
        ) else {
            return false;
        };
        pods.extend(slow.map(|added| Started::serving(pod, added)));
        scene.assert_working(&pods);
        assert_eq!(pods.len(), 2, "{pods:?}");
        assert_eq!(scene.leased().len(), 4);
        true
    });
}

#[test]
fn l11_many_adds_at_once_share_out_a_dead_range_exactly() {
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
fn b2_an_add_that_is_half_done_keeps_its_gateway_through_a_subnet_change() {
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
fn p1_a_late_del_that_is_half_done_spares_the_new_owner() {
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
fn p2_of_many_pods_that_ask_for_one_port_at_once_exactly_one_gets_it() {
    let scene = Scene::wide();
    let outside = scene.outside();
    let pods: Vec<_> = (0..8)
        .map(|_| scene.pod(&unique("rival")).publish(Tcp, 8080, 80))
        .collect();
    let winners: Vec<_> = at_once(pods, |pod| scene.try_attach(pod))
        .into_iter()
        .flatten()
        .collect();
    assert_eq!(winners.len(), 1, "{winners:?}");
    assert_published(&outside, 8080, winners[0].name());
}

#[test]
fn p9_an_add_that_is_repairing_a_flush_survives_another() {
    at_every_step(|step| {
        let scene = Scene::new(lists::of([lists::bridge(lists::V4)]));
        let (flush, pod) = (|| scene.run("nft flush ruleset"), scene.pod("slow"));
        let _first = scene.start("first");
        flush();
        interleave(step, |tracer| tracer.add(&scene.network, &pod), flush)
            .map(|(added, _)| added.unwrap())
            .is_some()
    });
}
