//! The wall time and CPU time that some work takes.

use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const MILLISECONDS_PER_SECOND: f64 = 1e3;
const MICROSECONDS_PER_MILLISECOND: f64 = 1e3;

#[derive(Clone, Copy)]
pub struct Cost {
    pub wall_ms: f64,
    /// The CPU time of the programs that ended meanwhile, with all that they ran and waited for.
    pub cpu_ms: f64,
}

impl Cost {
    pub fn of(work: impl FnOnce()) -> Cost {
        let cpu_before = children_cpu_ms();
        let started = Instant::now();
        work();
        Cost {
            wall_ms: milliseconds_since(started),
            cpu_ms: children_cpu_ms() - cpu_before,
        }
    }
}

pub fn milliseconds_since(started: Instant) -> f64 {
    started.elapsed().as_secs_f64() * MILLISECONDS_PER_SECOND
}

fn children_cpu_ms() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("a process can read its own usage");
    let total = usage.user_time() + usage.system_time();
    total.num_microseconds() as f64 / MICROSECONDS_PER_MILLISECOND
}

pub fn wall_times(costs: &[Cost]) -> Vec<f64> {
    costs.iter().map(|cost| cost.wall_ms).collect()
}

pub fn cpu_times(costs: &[Cost]) -> Vec<f64> {
    costs.iter().map(|cost| cost.cpu_ms).collect()
}
