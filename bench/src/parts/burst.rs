//! A node that has one pod starts all the others at once.

use std::path::Path;
use std::slice::IterMut;
use std::sync::Mutex;
use std::thread;

use crate::contender::Contender;
use crate::job::Job;
use crate::report::{Metric, Report};
use crate::rig::Rig;
use crate::statistics::median;
use crate::turns::Lineup;

pub const AT_A_TIME: usize = 16;
const TARGET_LEAD: f64 = 12.0;

/// One pause of the machine can spoil a short burst, so it is repeated until this much is timed.
const ENOUGH_MS: f64 = 2000.0;
const MOST_ROUNDS: usize = 5;

pub fn run(report: &mut Report, lineup: &Lineup, disk: &Path, pods: u16) {
    let times = lineup.measure_each(|contender| median_burst_ms(contender, disk, pods, |_| ()));
    let title = format!("{} ADDs, {AT_A_TIME} at a time", pods - 1);
    report.compare(Metric::new(&title, "ms").headline(TARGET_LEAD), times);
}

/// `prepare` gets each new node first.
pub fn median_burst_ms(contender: &Contender, disk: &Path, pods: u16, prepare: fn(&Rig)) -> f64 {
    let mut times = Vec::new();
    while times.len() < MOST_ROUNDS && times.iter().sum::<f64>() < ENOUGH_MS {
        let rig = Rig::new(contender, disk);
        prepare(&rig);
        times.push(burst_ms(&rig, pods));
    }
    median(&times)
}

fn burst_ms(rig: &Rig, pods: u16) -> f64 {
    let mut jobs = rig.jobs(pods);
    rig.node.enter(|| jobs[0].add());
    let cost = rig.time(|| add_in_parallel(&mut jobs[1..]));
    for job in &jobs {
        rig.assert_attached(job);
    }
    cost.wall_ms
}

fn add_in_parallel(jobs: &mut [Job]) {
    let queue = Mutex::new(jobs.iter_mut());
    thread::scope(|scope| {
        for _ in 0..AT_A_TIME {
            scope.spawn(|| {
                while let Some(job) = take_next(&queue) {
                    job.add();
                }
            });
        }
    });
}

/// The lock is released on return, so it is not held during the ADD.
fn take_next<'a>(queue: &Mutex<IterMut<'a, Job>>) -> Option<&'a mut Job> {
    queue.lock().expect("no holder panics").next()
}
