//! ADD and DEL are killed in place of each of their state-changing system calls in turn.

use cleat_conformance::Pod;
use cleat_conformance::tracer::Tracer;
use cleat_conformance::trials::count_up;

use super::lan::{Front, Lan};

/// Fewer steps mean that the tracer is blind.
const FEWEST_STEPS: usize = 6;

/// Kills `call` at each of its steps, and goes on with `sequel`. The trials share a node, since
/// each must leave it clean.
fn sweep(front: Front, call: fn(&Lan, &Pod, &mut Tracer), sequel: fn(&Lan, &Pod)) {
    let lan = Lan::new(front);
    let _server = lan.dnsmasq(&[]);
    // A node's first ADD has more steps than the later ones.
    let (first, _) = lan.start("first");
    lan.network.del(&first).unwrap();
    lan.assert_all_released();

    let steps = count_up(1, |step| {
        let pod = lan.pod(&format!("victim{step}"));
        let mut tracer = Tracer::killing_at(step);
        call(&lan, &pod, &mut tracer);
        sequel(&lan, &pod);
        lan.assert_all_released();
        tracer.acted()
    });
    println!("{steps} steps");
    assert!(steps >= FEWEST_STEPS, "the tracer saw only {steps} steps");
}

fn add(lan: &Lan, pod: &Pod, tracer: &mut Tracer) {
    let outcome = tracer.add(&lan.network, pod);
    tracer.assert_killed_or_passed(outcome);
}

fn del(lan: &Lan, pod: &Pod, tracer: &mut Tracer) {
    lan.network.add(pod).unwrap();
    let outcome = tracer.del(&lan.network, pod);
    tracer.assert_killed_or_passed(outcome);
}

fn then_del(lan: &Lan, pod: &Pod) {
    lan.network.del(&pod.with_netns("")).unwrap();
    assert!(pod.link("eth0").is_null());
}

/// No DEL comes. The next pod's calls clear the node.
fn then_nothing(lan: &Lan, pod: &Pod) {
    lan.kill(pod);
    let (heir, _) = lan.start("heir");
    lan.assert_works(&heir);
    lan.network.del(&heir).unwrap();
}

#[test]
fn a_killed_add_is_undone_by_del() {
    sweep(Front::Bridge, add, then_del);
}

#[test]
fn a_killed_add_leaks_nothing_if_left_alone() {
    sweep(Front::Macvlan, add, then_nothing);
}

#[test]
fn a_killed_del_is_finished_by_its_retry() {
    sweep(Front::Macvlan, del, then_del);
}
