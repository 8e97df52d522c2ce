//! The crash test for pods that have no link on the node: ADD and DEL are killed in place of each
//! of their state-changing system calls in turn.

use cleat_conformance::started::Started;
use cleat_conformance::tracer::Tracer;
use cleat_conformance::{Pod, vm};

use crate::lan::{Lan, SLOTS, Subject};
use crate::promises::assert_has_no_link;

type Call = fn(&Lan, &Pod, &mut Tracer);
type Sequel = fn(&Lan, &Pod);

/// By this step, an ADD has made and marked its link.
const LINK_IS_MARKED: usize = 10;

/// Tracing is slow in the guest. There, every fourth step stands for the later ones, which are the
/// same for all kinds of link.
fn is_tried(step: usize) -> bool {
    !vm::is_guest() || step <= LINK_IS_MARKED || step.is_multiple_of(4)
}

/// Bystanders hold every address but the victim's.
pub fn sweep(lan: &Lan, call: Call, sequel: Sequel) {
    let bystanders: Vec<Started> = (1..SLOTS).map(|slot| lan.start_in(slot)).collect();
    let held = lan.leased();
    for step in (0..).filter(|step| is_tried(*step)) {
        let victim = lan.new_pod();
        let mut tracer = Tracer::killing_at(step);
        call(lan, &victim, &mut tracer);
        sequel(lan, &victim);
        assert_eq!(lan.leased(), held, "at step {step}");
        if !tracer.acted() {
            assert!(step > 3, "the tracer saw only {step} steps");
            break;
        }
    }
    lan.assert_working(&bystanders);
    for pod in &bystanders {
        lan.del(pod);
    }
    lan.assert_clean();
}

pub fn add(lan: &Lan, victim: &Pod, tracer: &mut Tracer) {
    let outcome = tracer.add(&lan.network, victim);
    tracer.assert_killed_or_passed(outcome);
}

fn reclaiming_add(lan: &Lan, victim: &Pod, tracer: &mut Tracer) {
    lan.kill(&lan.start_in(0));
    add(lan, victim, tracer);
}

fn del(lan: &Lan, victim: &Pod, tracer: &mut Tracer) {
    lan.network.add(victim).unwrap();
    let outcome = tracer.del(&lan.network, victim);
    tracer.assert_killed_or_passed(outcome);
}

pub fn then_del(lan: &Lan, victim: &Pod) {
    lan.del(&victim.with_netns(""));
    assert_has_no_link(victim);
}

/// Only an ADD that had done all its work may refuse a second.
fn then_add(lan: &Lan, victim: &Pod) {
    if let Err(failure) = lan.network.add(victim) {
        failure.assert_is(100, "already exists");
        assert!(victim.has_flag("eth0", "UP"));
    }
    assert_eq!(victim.addresses("eth0").len(), 2);
    then_del(lan, victim);
}

fn then_nothing(lan: &Lan, victim: &Pod) {
    victim.vanish();
    let heir = lan.start_in(0);
    lan.assert_working([&heir]);
    lan.del(&heir);
}

#[test]
fn a_killed_add_is_undone_by_del() {
    for subject in [Subject::Macvlan, Subject::Tap] {
        sweep(&Lan::of(subject), add, then_del);
    }
}

#[test]
fn a_killed_add_can_be_retried() {
    for subject in [Subject::Macvlan, Subject::Tap] {
        sweep(&Lan::of(subject), add, then_add);
    }
}

/// Older kernels need a temporary name then.
#[test]
fn a_killed_add_strands_no_link_where_the_node_has_the_same_name() {
    let lan = Lan::of(Subject::Macvlan);
    lan.run("ip link add eth0 type bridge");
    sweep(&lan, add, then_del);
}

#[test]
fn an_add_killed_while_it_reclaims_leaks_nothing_if_left_alone() {
    sweep(&Lan::of(Subject::Macvlan), reclaiming_add, then_nothing);
}

#[test]
fn a_killed_del_is_finished_by_its_retry() {
    sweep(&Lan::of(Subject::Macvlan), del, then_del);
}

#[test]
fn a_killed_del_leaks_nothing_if_left_alone() {
    sweep(&Lan::of(Subject::Macvlan), del, then_nothing);
}
