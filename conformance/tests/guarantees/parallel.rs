//! Runs independent trials side by side. Most of a trial is spent waiting for the kernel.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

/// Runs `work` on every item at once, and returns the results in order.
pub fn at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect()
    })
}

/// Runs trials 0, 1, 2... on `workers` threads, until one returns false or fails. Returns how many
/// returned true.
pub fn count_up(workers: usize, trial: impl Fn(usize) -> bool + Sync) -> usize {
    let (next, done) = (AtomicUsize::new(0), AtomicBool::new(false));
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
