//! Runs numbered trials side by side.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::parallel::at_once;

/// Runs the trials `0..count` on `workers` threads.
pub fn run_trials(workers: usize, count: usize, trial: impl Fn(usize) + Sync) {
    assert!(count > 0, "there is no trial to run");
    let finished = count_up(workers, |number| {
        if number >= count {
            return false;
        }
        trial(number);
        true
    });
    assert_eq!(finished, count);
}

/// Runs trials 0, 1, 2... on `workers` threads, until one returns false or fails. Returns how many
/// returned true.
pub fn count_up(workers: usize, trial: impl Fn(usize) -> bool + Sync) -> usize {
    let next = AtomicUsize::new(0);
    let done = AtomicBool::new(false);
    let counts = at_once(0..workers, |_| {
        let mut count = 0;
        while !done.load(Ordering::SeqCst) {
            let number = next.fetch_add(1, Ordering::SeqCst);
            match panic::catch_unwind(AssertUnwindSafe(|| trial(number))) {
                Ok(true) => count += 1,
                Ok(false) => done.store(true, Ordering::SeqCst),
                Err(_) => {
                    done.store(true, Ordering::SeqCst);
                    panic!("trial {number} failed");
                }
            }
        }
        count
    });
    counts.into_iter().sum()
}
