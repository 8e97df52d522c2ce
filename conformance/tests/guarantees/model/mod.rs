//! Random concurrent sequences of what runtimes, operators and accidents do to a node.
//!
//! `CLEAT_MODEL_OPERATIONS` sets how many operations to run, and `CLEAT_MODEL_SEED` the first
//! sequence's seed. A seed fixes a sequence's operations, but not how those of a round interleave.

mod plan;
mod state;
mod world;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use plan::Planner;
use world::World;

use crate::trials::run_trials;

const OPERATIONS_PER_SEQUENCE: usize = 100;
const DEFAULT_OPERATIONS: usize = 600;
const SEQUENCES_AT_ONCE: usize = 6;

/// The rounds so far, printed if the sequence fails.
struct History {
    seed: u64,
    rounds: Vec<String>,
}

impl Drop for History {
    fn drop(&mut self) {
        if thread::panicking() {
            let rounds = self.rounds.join("\n");
            eprintln!("CLEAT_MODEL_SEED={} failed after:\n{rounds}", self.seed);
        }
    }
}

/// Returns the number of operations.
fn run_sequence(seed: u64) -> usize {
    let mut world = World::new();
    let mut planner = Planner::new(seed);
    let mut history = History {
        seed,
        rounds: vec![],
    };
    let mut operations = 0;
    while operations < OPERATIONS_PER_SEQUENCE {
        let round = planner.round(&mut world.pods);
        history.rounds.push(format!("{round:?}"));
        world.play(&round);
        world.check_round();
        operations += round.len();
    }
    world.check_end();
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
fn random_sequences_never_double_or_leak_an_address() {
    let first_seed = setting("CLEAT_MODEL_SEED", 1);
    let wanted = setting("CLEAT_MODEL_OPERATIONS", DEFAULT_OPERATIONS);
    let sequences = wanted.div_ceil(OPERATIONS_PER_SEQUENCE);
    let total = AtomicUsize::new(0);
    run_trials(SEQUENCES_AT_ONCE, sequences, |number| {
        let seed = (first_seed + number) as u64;
        let operations = run_sequence(seed);
        let so_far = total.fetch_add(operations, Ordering::SeqCst) + operations;
        println!("seed {seed} holds; {so_far} operations so far");
    });
}
