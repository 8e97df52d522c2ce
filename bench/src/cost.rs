//! What a program costs, from its start to its exit.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Runs a program that must succeed, and returns what it printed on stdout and stderr.
pub fn execute(command: &mut Command, input: &[u8]) -> (Vec<u8>, String) {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    // Every contender reads all of its input before it writes much, so this cannot deadlock.
    let written = child.stdin.take().expect("stdin is piped").write_all(input);
    let output = child
        .wait_with_output()
        .expect("the child's pipes are readable");
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        output.status.success() && written.is_ok(),
        "{command:?} ended with {}\n{}{stderr}",
        output.status,
        String::from_utf8_lossy(&output.stdout)
    );
    (output.stdout, stderr)
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub wall_ms: f64,
    /// Of the programs that ended meanwhile, with all that they ran and waited for.
    pub cpu_ms: f64,
}

impl Cost {
    pub fn of(work: impl FnOnce()) -> Cost {
        let (cpu_before, started) = (children_cpu_ms(), Instant::now());
        work();
        Cost {
            wall_ms: milliseconds(started.elapsed()),
            cpu_ms: children_cpu_ms() - cpu_before,
        }
    }
}

fn children_cpu_ms() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("a process can read its own usage");
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e3
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn wall(costs: &[Cost]) -> Vec<f64> {
    costs.iter().map(|cost| cost.wall_ms).collect()
}

pub fn cpu(costs: &[Cost]) -> Vec<f64> {
    costs.iter().map(|cost| cost.cpu_ms).collect()
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}

/// By the nearest rank, so that the figure is one that was measured.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
