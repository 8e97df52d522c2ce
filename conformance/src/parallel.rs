//! Runs work side by side. Most of a test's time is spent waiting for the kernel.

use std::sync::Barrier;
use std::{panic, thread};

/// Runs `work` on every item, each on a thread of its own, and returns the results in order.
/// The threads begin their work at the same moment.
pub fn at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let items: Vec<I> = items.into_iter().collect();
    let start = Barrier::new(items.len());
    thread::scope(|scope| {
        let mut threads = vec![];
        for item in items {
            threads.push(scope.spawn(|| {
                start.wait();
                work(item)
            }));
        }
        let mut results = vec![];
        for thread in threads {
            match thread.join() {
                Ok(result) => results.push(result),
                Err(cause) => panic::resume_unwind(cause),
            }
        }
        results
    })
}
