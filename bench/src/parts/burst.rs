//! A node that has one pod starts all the others at once.

use std::path::Path;
use std::sync::Mutex;
use std::thread;

use crate::contender::Contender;
use crate::cost::median;
use crate::report::{Comparison, Report};
use crate::rig::Rig;

const AT_A_TIME: usize = 16;

/// A short burst is at the mercy of one hiccup, so it is repeated until this much has been timed.
const ENOUGH_MS: f64 = 2000.0;
const MOST_ROUNDS: usize = 5;

pub fn run(report: &mut Report, contenders: &[Contender], disk: &Path, pods: u16) {
    let times = contenders.iter().map(|contender| {
        let mut rounds = Vec::new();
        while rounds.len() < MOST_ROUNDS && rounds.iter().sum::<f64>() < ENOUGH_MS {
            rounds.push(measure(&Rig::new(contender, disk), pods));
        }
        median(&rounds)
    });
    let title = format!("{} ADDs, {AT_A_TIME} at a time", pods - 1);
    report.compare(
        contenders,
        Comparison::new(&title, "ms", times).headline(10.0),
    );
}

fn measure(rig: &Rig, pods: u16) -> f64 {
    let mut jobs = rig.jobs(pods);
    rig.node.enter(|| jobs[0].add());
    let waiting = Mutex::new(jobs[1..].iter_mut());
    let next = || waiting.lock().expect("no holder panics").next();
    let cost = rig.time(|| {
        thread::scope(|scope| {
            for _ in 0..AT_A_TIME {
                scope.spawn(|| std::iter::from_fn(next).for_each(|job| job.add()));
            }
        });
    });
    jobs.iter().for_each(|job| rig.assert_attached(job));
    cost.wall_ms
}
