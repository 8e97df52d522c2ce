//! Random concurrent sequences of what runtimes, operators and accidents do to a node.
//!
//! `CLEAT_MODEL_OPERATIONS` sets how many operations to run, `CLEAT_MODEL_LENGTH` how many of them a
//! sequence has, and `CLEAT_MODEL_SEED` the first sequence's seed. A seed fixes a sequence's
//! operations, but hardly how those of a round interleave.

mod checks;
mod mix;
mod operation;
mod plan;
mod rulesets;
mod runtimes;
mod state;
mod tally;
mod world;

use std::collections::BTreeSet;
use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::time::Instant;

use mix::{Hazard, Mix};
use plan::Planner;
use tally::Tally;
use world::World;

use cleat_conformance::Backend;
use cleat_conformance::trials::run_trials;
use cleat_conformance::vendor::Vendor;

const DEFAULT_OPERATIONS: usize = 600;
const DEFAULT_LENGTH: usize = 100;
/// A sequence spends most of its time waiting for the kernel.
const SEQUENCES_AT_ONCE: usize = 8;

/// Counts the sequence's operations. If it fails, this prints its rounds and what the plugins said,
/// and returns `None`.
fn run_sequence(mix: &Mix, length: usize) -> Option<Tally> {
    let mut world = World::new(mix);
    let mut planner = Planner::new(mix);
    let mut tally = Tally::of_sequence(mix);
    let mut history = String::new();
    let mut said = 0;
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        while tally.operations < length {
            let round = planner.round(&mut world.pods);
            history += &format!("{round:?}\n");
            world.play(&round);
            checks::after_round(&world);
            tally.count(mix, &round);
            let stderr = world.node().network.stderr();
            history += &stderr[said..];
            said = stderr.len();
        }
        history += "the end\n";
        checks::at_end(&world);
    }));
    if outcome.is_ok() {
        return Some(tally);
    }
    history += &world.node().network.stderr()[said..];
    let leftovers = world.node().leftovers().join("\n");
    eprintln!("{mix:?} failed after:\n{history}The node has:\n{leftovers}");
    None
}

fn setting(name: &str, default: usize) -> usize {
    let Ok(value) = env::var(name) else {
        return default;
    };
    value
        .parse()
        .unwrap_or_else(|_| panic!("{name} is no number"))
}

#[test]
fn random_sequences_never_double_an_address_harm_a_pod_or_leak() {
    let first_seed = setting("CLEAT_MODEL_SEED", 1);
    let length = setting("CLEAT_MODEL_LENGTH", DEFAULT_LENGTH);
    let sequences = setting("CLEAT_MODEL_OPERATIONS", DEFAULT_OPERATIONS).div_ceil(length);
    let total = Mutex::new(Tally::default());
    let failed = Mutex::new(BTreeSet::new());
    let start = Instant::now();
    run_trials(SEQUENCES_AT_ONCE, sequences, |number| {
        let seed = (first_seed + number) as u64;
        // Even the node's boot may fail.
        let outcome = panic::catch_unwind(|| run_sequence(&Mix::of(seed), length));
        let Ok(Some(tally)) = outcome else {
            println!("seed {seed} FAILS");
            failed.lock().unwrap().insert(seed);
            return;
        };
        let mut total = total.lock().unwrap();
        total.add(&tally);
        let so_far = total.operations;
        let rate = so_far as f64 / start.elapsed().as_secs_f64();
        println!("seed {seed} holds; {so_far} operations so far, {rate:.0} a second");
    });
    println!("{}", total.lock().unwrap());
    let failed = failed.lock().unwrap();
    assert!(failed.is_empty(), "the seeds {failed:?} failed");
}

/// This sequence reloads the chain of a deleted pod whose address a dead pod's record lists, and
/// whose port a live pod has.
#[test]
fn a_reloaded_chain_takes_no_live_pods_traffic_while_a_dead_pod_has_its_address() {
    let mix = Mix {
        seed: 15,
        backend: Backend::Iptables,
        vendor: Vendor::Ptp,
        hazards: vec![Hazard::ReloadedRules, Hazard::VendorPods],
    };
    assert!(run_sequence(&mix, 200).is_some());
}
