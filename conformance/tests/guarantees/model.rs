//! Random concurrent sequences of what runtimes, operators and accidents do to a node.
//!
//! `CLEAT_MODEL_OPERATIONS` sets how many operations to run, and `CLEAT_MODEL_SEED` the first
//! sequence's seed. A seed fixes a sequence's operations, but not how those of a round interleave.

use std::env;
use std::sync::atomic::{AtomicUsize, Ordering};

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::{Failure, Host, Pod};
use fastrand::Rng;

use crate::parallel::{at_once, count_up};
use crate::scene::*;
use crate::tracer::Tracer;

const SEQUENCE: usize = 100;
const SUBNETS: [&str; 3] = [
    SMALL_DUAL,
    "10.2.0.0/29 fd00:2::/125",
    "10.3.0.0/29 fd00:3::/125",
];

/// There are as many slots as addresses, so every ADD must succeed. Each has its own host port.
#[derive(Clone, Default)]
enum Slot {
    #[default]
    Empty,
    Live(Started),
    /// Its last call was killed. The namespace is still there.
    Wounded(Pod),
}

#[derive(Debug)]
enum Operation {
    Add {
        slot: usize,
        id: String,
        kill_at: Option<usize>,
    },
    Del {
        slot: usize,
        kill_at: Option<usize>,
    },
    /// The namespace goes. The DEL is lost, or comes in a later round.
    Vanish {
        slot: usize,
        del_is_lost: bool,
    },
    LateDel {
        index: usize,
    },
    Gc {
        kill_at: Option<usize>,
    },
    ChangeSubnet {
        to: usize,
    },
    Flush,
}

struct Model {
    scene: Scene,
    outside: Host,
    rng: Rng,
    slots: [Slot; SMALL],
    awaiting_del: Vec<Pod>,
    /// Containers whose DEL was lost. They may come back under the same ID.
    lost: Vec<String>,
    serial: usize,
    /// From a flush until the next whole ADD, host ports may be closed.
    is_flushed: bool,
}

impl Model {
    fn new(seed: u64) -> Self {
        let scene = Scene::small(SMALL_DUAL);
        Self {
            outside: scene.outside(),
            scene,
            rng: Rng::with_seed(seed),
            slots: Default::default(),
            awaiting_del: vec![],
            lost: vec![],
            serial: 0,
            is_flushed: false,
        }
    }

    /// Up to three operations on different pods, and at times one on the node.
    fn plan_round(&mut self) -> Vec<Operation> {
        let count = self.rng.usize(1..=3);
        let slots = self.rng.choose_multiple(0..SMALL, count);
        let mut round: Vec<_> = slots.into_iter().map(|slot| self.plan_for(slot)).collect();
        round.extend(match self.rng.u8(..12) {
            0 => Some(Operation::Flush),
            1 => Some(Operation::ChangeSubnet {
                to: self.rng.usize(..SUBNETS.len()),
            }),
            2 => Some(Operation::Gc {
                kill_at: self.maybe_step(12),
            }),
            3..6 => self
                .rng
                .choice(0..self.awaiting_del.len())
                .map(|index| Operation::LateDel { index }),
            _ => None,
        });
        round
    }

    fn plan_for(&mut self, slot: usize) -> Operation {
        match self.slots[slot] {
            Slot::Empty => {
                self.serial += 1;
                let returning = if self.rng.u8(..4) == 0 {
                    self.lost.pop()
                } else {
                    None
                };
                let id = returning.unwrap_or_else(|| format!("pod{}", self.serial));
                Operation::Add {
                    slot,
                    id,
                    kill_at: self.maybe_step(50),
                }
            }
            _ if self.rng.bool() => Operation::Del {
                slot,
                kill_at: self.maybe_step(20),
            },
            _ => Operation::Vanish {
                slot,
                del_is_lost: self.rng.bool(),
            },
        }
    }

    fn maybe_step(&mut self, steps: usize) -> Option<usize> {
        (self.rng.u8(..5) == 0).then(|| self.rng.usize(..steps))
    }

    fn play(&mut self, round: &[Operation]) {
        let changes = at_once(round, |operation| self.perform(operation, round));
        for (slot, state) in changes.into_iter().flatten() {
            self.is_flushed &= !matches!(state, Slot::Live(_));
            let before = std::mem::replace(&mut self.slots[slot], state);
            match round.iter().find(
                |operation| matches!(operation, Operation::Vanish { slot: it, .. } if *it == slot),
            ) {
                Some(Operation::Vanish {
                    del_is_lost: true, ..
                }) => {
                    self.lost
                        .extend(before.pod().map(|pod| pod.container_id.clone()));
                }
                Some(_) => self.awaiting_del.extend(before.pod().cloned()),
                None => {}
            }
        }
        match round.last() {
            Some(Operation::Flush) => self.is_flushed = true,
            Some(Operation::ChangeSubnet { to }) => {
                self.scene = self.scene.with_list(sized(SUBNETS[*to], SMALL))
            }
            Some(Operation::LateDel { index }) => drop(self.awaiting_del.remove(*index)),
            _ => {}
        }
    }

    /// Returns the slot's new state, if the operation has a slot.
    fn perform(&self, operation: &Operation, round: &[Operation]) -> Option<(usize, Slot)> {
        let (scene, network) = (&self.scene, &self.scene.network);
        let occupant = |slot: usize| self.slots[slot].pod().expect("the slot is taken");
        match *operation {
            Operation::Add {
                slot,
                ref id,
                kill_at,
            } => {
                let pod = scene
                    .pod(id)
                    .publish(Tcp, port(slot), 80)
                    .publish(Udp, port(slot), 53);
                let Some(step) = kill_at else {
                    return Some((slot, Slot::Live(scene.attach(pod))));
                };
                killed(step, |tracer| tracer.add(network, &pod));
                return Some((slot, Slot::Wounded(pod)));
            }
            Operation::Del {
                slot,
                kill_at: Some(step),
            } => {
                killed(step, |tracer| tracer.del(network, occupant(slot)));
                return Some((slot, Slot::Wounded(occupant(slot).clone())));
            }
            Operation::Del {
                slot,
                kill_at: None,
            } => {
                scene.del(occupant(slot));
                occupant(slot).vanish();
                return Some((slot, Slot::Empty));
            }
            Operation::Vanish { slot, .. } => {
                scene.kill(occupant(slot));
                return Some((slot, Slot::Empty));
            }
            Operation::LateDel { index } => scene.del(&self.awaiting_del[index].with_netns("")),
            Operation::Gc { kill_at } => self.gc(kill_at, round),
            Operation::Flush => drop(scene.run("nft flush ruleset")),
            Operation::ChangeSubnet { .. } => {}
        }
        None
    }

    /// The runtime lists every pod that it has or is starting.
    fn gc(&self, kill_at: Option<usize>, round: &[Operation]) {
        let starting = round.iter().filter_map(|operation| match operation {
            Operation::Add { id, .. } => Some(Pod::new(self.scene.at(id, ""))),
            _ => None,
        });
        let valid: Vec<_> = self
            .slots
            .iter()
            .filter_map(Slot::pod)
            .cloned()
            .chain(starting)
            .collect();
        match kill_at {
            Some(step) => killed(step, |tracer| {
                tracer.gc(&self.scene.modern(), &keeping(&valid))
            }),
            None => self.scene.modern().gc_with(&keeping(&valid)).unwrap(),
        }
    }

    fn live(&self) -> impl Iterator<Item = (usize, &Started)> {
        self.slots
            .iter()
            .enumerate()
            .filter_map(|(slot, state)| match state {
                Slot::Live(started) => Some((slot, started)),
                _ => None,
            })
    }

    /// No address is held twice, and every live pod has its leases and answers, also on its port.
    fn check_round(&self) {
        self.scene.assert_working(self.live().map(|(_, pod)| pod));
        for (slot, pod) in self.live() {
            for lease in pod.lease_files() {
                let owner = std::fs::read_to_string(&lease).unwrap_or_default();
                assert_eq!(
                    owner,
                    format!("{}\r\neth0", pod.container_id),
                    "{}",
                    lease.display()
                );
            }
            if !self.is_flushed {
                assert_published(&self.outside, port(slot), pod.name());
            }
        }
    }

    /// With no DEL and no GC for the dead, the whole free range can be allocated.
    fn check_end(&self) {
        for slot in &self.slots {
            if let Slot::Wounded(pod) = slot {
                self.scene.kill(pod);
            }
        }
        let mut pods: Vec<_> = self.live().map(|(_, pod)| pod.clone()).collect();
        for subnets in SUBNETS {
            let prefix = subnets.split("0/").next().unwrap_or_default();
            let held = pods
                .iter()
                .filter(|pod| pod.added.v4().to_string().starts_with(prefix))
                .count();
            pods.extend(
                self.scene
                    .with_list(sized(subnets, SMALL))
                    .assert_room_for(SMALL - held, &pods),
            );
        }
        self.scene.assert_clean_without(&pods);
    }
}

impl Slot {
    fn pod(&self) -> Option<&Pod> {
        match self {
            Self::Empty => None,
            Self::Live(started) => Some(started),
            Self::Wounded(pod) => Some(pod),
        }
    }
}

fn port(slot: usize) -> u16 {
    8000 + slot as u16
}

/// A call that ends before the step must have succeeded. Either way, the runtime has given up on it.
fn killed<T>(step: usize, call: impl FnOnce(&mut Tracer) -> Result<T, Failure>) {
    let mut tracer = Tracer::killing_at(step);
    if let Err(failure) = call(&mut tracer) {
        assert!(tracer.acted(), "{failure}");
    }
}

/// The rounds so far, printed if the sequence fails.
struct History {
    seed: u64,
    rounds: Vec<String>,
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "CLEAT_MODEL_SEED={} failed after:\n{}",
                self.seed,
                self.rounds.join("\n")
            );
        }
    }
}

/// Returns the number of operations.
fn run_sequence(seed: u64) -> usize {
    let (mut model, mut history) = (
        Model::new(seed),
        History {
            seed,
            rounds: vec![],
        },
    );
    let mut operations = 0;
    while operations < SEQUENCE {
        let round = model.plan_round();
        history.rounds.push(format!("{round:?}"));
        model.play(&round);
        model.check_round();
        operations += round.len();
    }
    model.check_end();
    operations
}

fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |value| {
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} is no number"))
    })
}

#[test]
fn random_sequences_never_double_or_leak_an_address() {
    let first_seed = setting("CLEAT_MODEL_SEED", 1);
    let sequences = setting("CLEAT_MODEL_OPERATIONS", 600).div_ceil(SEQUENCE);
    let total = AtomicUsize::new(0);
    count_up(6, |number| {
        if number >= sequences {
            return false;
        }
        let seed = (first_seed + number) as u64;
        let operations = run_sequence(seed);
        println!(
            "seed {seed} holds; {} operations so far",
            total.fetch_add(operations, Ordering::SeqCst) + operations
        );
        true
    });
}
