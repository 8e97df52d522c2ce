//! The model test for pods that have no link on the node: a seeded sequence of operations and
//! faults. Each slot has room for one pod, so an ADD into a slot with no live pod must succeed.

use std::env;

use cleat_conformance::dhcp::Keepers;
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::tracer::Tracer;
use cleat_conformance::{Pod, eventually, vm};
use fastrand::Rng;

use crate::lan::{Lan, SLOTS, Subject, by_the_reference};
use crate::promises::assert_has_no_link;

/// Few ADDs take more steps than this.
const MOST_STEPS: usize = 60;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Add,
    AddByTheReference,
    KilledAdd(usize),
    Del,
    DelWithNoNamespace,
    DelByTheReference,
    Die,
    /// The namespace is unmounted, and the next operation does not wait for its end.
    Vanish,
    LoseRecords,
    LoseStore,
    KillKeeper,
    Gc,
    CleatGc,
}

struct World<'a> {
    lan: &'a Lan,
    keepers: Keepers,
    slots: [Option<Started>; SLOTS],
    /// The reference trusts the store, so it adds no pod while one may have lost its lease.
    is_store_whole: bool,
}

impl World<'_> {
    fn choose(&self, rng: &mut Rng, slot: usize) -> Operation {
        let draw = rng.u8(..20);
        let is_empty = self.slots[slot].is_none();
        // The reference's dhcp needs its daemon.
        let is_dhcp = self.lan.subject == Subject::Dhcp;
        match draw {
            0 => Operation::LoseRecords,
            1 if is_dhcp => Operation::KillKeeper,
            1 => Operation::LoseStore,
            2 => Operation::Gc,
            3 => Operation::CleatGc,
            _ if is_empty => match draw {
                4..8 if self.is_store_whole && !is_dhcp => Operation::AddByTheReference,
                8..11 => Operation::KilledAdd(rng.usize(..MOST_STEPS)),
                _ => Operation::Add,
            },
            4..7 => Operation::Del,
            7..10 => Operation::DelWithNoNamespace,
            10..12 if !is_dhcp => Operation::DelByTheReference,
            12..16 => Operation::Die,
            _ => Operation::Vanish,
        }
    }

    fn play(&mut self, operation: Operation, slot: usize) {
        let lan = self.lan;
        let scene = lan.slot(slot);
        match operation {
            Operation::Add => self.slots[slot] = Some(lan.start_in(slot)),
            Operation::AddByTheReference => self.add_by_the_reference(&scene, slot),
            Operation::KilledAdd(step) => {
                let pod = lan.new_pod();
                let mut tracer = Tracer::killing_at(step);
                let outcome = tracer.add(&scene.network, &pod);
                tracer.assert_killed_or_passed(outcome);
                pod.vanish();
            }
            Operation::Del => {
                let pod = self.take(slot);
                scene.del(&pod);
                assert_has_no_link(&pod);
            }
            Operation::DelWithNoNamespace => {
                let pod = self.take(slot);
                scene.del(&pod.with_netns(""));
                lan.kill(&pod);
            }
            Operation::DelByTheReference => {
                let pod = self.take(slot);
                by_the_reference(&scene).del(&pod);
                assert_has_no_link(&pod);
                pod.vanish();
            }
            Operation::Die => lan.kill(&self.take(slot)),
            Operation::Vanish => self.take(slot).vanish(),
            Operation::LoseRecords => lan.lose_records(),
            Operation::LoseStore => {
                lan.lose_store();
                self.is_store_whole = false;
            }
            Operation::KillKeeper => self.keepers.kill(),
            Operation::Gc => {
                let valid: Vec<&Pod> = self.pods().map(|started| &started.pod).collect();
                scene.modern().gc(&valid).unwrap();
            }
            Operation::CleatGc => _ = lan.report("gc", 0),
        }
        if self.pods().next().is_none() {
            self.is_store_whole = true;
        }
    }

    /// The reference reclaims nothing and waits for nobody, so it may fail.
    fn add_by_the_reference(&mut self, scene: &Scene, slot: usize) {
        let theirs = by_the_reference(scene);
        let pod = self.lan.new_pod();
        match theirs.try_attach(pod.clone()) {
            Ok(started) => {
                self.lan.forget_neighbours();
                self.slots[slot] = Some(started);
            }
            Err(_) => {
                theirs.del(&pod);
                self.lan.kill(&pod);
            }
        }
    }

    fn take(&mut self, slot: usize) -> Pod {
        self.slots[slot].take().expect("the slot has a pod").pod
    }

    fn pods(&self) -> impl Iterator<Item = &Started> {
        self.slots.iter().flatten()
    }
}

fn setting(name: &str) -> Option<u64> {
    Some(env::var(name).ok()?.parse().expect("a number"))
}

pub fn run_sequence(lan: &Lan) {
    let seed = setting("CLEAT_MODEL_SEED").unwrap_or(1);
    let usual_length = if vm::is_guest() { 10 } else { 80 };
    let mut rng = Rng::with_seed(seed + lan.subject as u64);
    let mut world = World {
        lan,
        keepers: lan.keepers(),
        slots: Default::default(),
        is_store_whole: true,
    };
    for _ in 0..setting("CLEAT_MODEL_OPERATIONS").unwrap_or(usual_length) {
        let slot = rng.usize(..SLOTS);
        let operation = world.choose(&mut rng, slot);
        println!("seed {seed}, slot {slot}: {operation:?}");
        world.play(operation, slot);
        lan.assert_working(world.pods());
    }

    for pod in world.pods() {
        lan.kill(pod);
    }
    for pod in lan.fill() {
        lan.del(&pod);
    }
    lan.report("gc", 0);
    eventually("the keeper has ended", || {
        world.keepers.started_by_calls().is_empty()
    });
    lan.assert_clean();
}

#[test]
fn random_sequences_of_macvlans_never_double_an_address_harm_a_pod_or_leak() {
    run_sequence(&Lan::of(Subject::Macvlan));
}

#[test]
fn random_sequences_of_taps_never_double_an_address_harm_a_pod_or_leak() {
    run_sequence(&Lan::of(Subject::Tap));
}

#[test]
fn random_sequences_with_sbr_never_double_an_address_harm_a_pod_or_leak() {
    run_sequence(&Lan::of(Subject::Sbr));
}

#[test]
fn random_sequences_with_dhcp_never_double_an_address_harm_a_pod_or_leak() {
    let lan = Lan::of(Subject::Dhcp);
    let _server = lan
        .router
        .start_dhcp(&lan.address(2), &lan.address(250), &[]);
    run_sequence(&lan);
}

mod guest {
    use cleat_conformance::guest::in_guest;

    use crate::lan::{Lan, Subject};

    #[test]
    fn random_sequences_with_vrf_never_double_an_address_harm_a_pod_or_leak() {
        in_guest(|| super::run_sequence(&Lan::of(Subject::Vrf)));
    }
}
