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
mod world;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{env, thread};

use mix::Mix;
use plan::Planner;
use world::World;

use cleat_conformance::trials::run_trials;

const DEFAULT_OPERATIONS: usize = 600;
const DEFAULT_LENGTH: usize = 100;
/// A sequence spends most of its time waiting for the kernel.
const SEQUENCES_AT_ONCE: usize = 8;

/// The rounds so far, printed if the sequence fails.
struct History {
    mix: Mix,
    rounds: Vec<String>,
}

impl Drop for History {
    fn drop(&mut self) {
        if thread::panicking() {
            let mix = &self.mix;
            let rounds = self.rounds.join("\n");
            eprintln!(
                "CLEAT_MODEL_SEED={}, {mix:?}, failed after:\n{rounds}",
                mix.seed
            );
        }
    }
}

/// Returns the number of operations.
fn run_sequence(seed: u64, length: usize) -> usize {
    let mix = Mix::of(seed);
    let mut world = World::new(&mix);
    let mut planner = Planner::new(&mix);
    let mut history = History {
        mix,
        rounds: vec![],
    };
    let mut operations = 0;
    while operations < length {
        let round = planner.round(&mut world.pods);
        history.rounds.push(format!("{round:?}"));
        world.play(&round);
        checks::after_round(&world);
        operations += round.len();
    }
    history.rounds.push("the end".into());
    checks::at_end(&world);
    operations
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
    let total = AtomicUsize::new(0);
    let start = Instant::now();
    run_trials(SEQUENCES_AT_ONCE, sequences, |number| {
        let seed = (first_seed + number) as u64;
        let operations = run_sequence(seed, length);
        let so_far = total.fetch_add(operations, Ordering::SeqCst) + operations;
        let rate = so_far as f64 / start.elapsed().as_secs_f64();
        println!("seed {seed} holds; {so_far} operations so far, {rate:.0} a second");
    });
}

/// On iptables, this sequence reloads the chain of a deleted pod whose address a dead pod's record
/// lists, and whose port a live pod has.
#[test]
fn a_reloaded_chain_takes_no_live_pods_traffic_while_a_dead_pod_has_its_address() {
    run_sequence(15, 200);
}
