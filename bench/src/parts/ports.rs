//! One pod with very many host ports.

use std::path::Path;

use crate::contender::Contender;
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::median;

pub const MANY_PORTS: u16 = 10_000;
const ROUNDS: usize = 3;
const TARGET_MS: Target = Target::AtMost(1000.0);

pub fn run(report: &mut Report, disk: &Path) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let mut job = rig.only_job(MANY_PORTS);
    let mut add_times = Vec::new();
    let mut del_times = Vec::new();
    for _ in 0..ROUNDS {
        add_times.push(rig.time(|| job.add()).wall_ms);
        rig.assert_attached(&job);
        del_times.push(rig.time(|| job.del()).wall_ms);
        rig.assert_detached(&job);
    }
    for (verb, times) in [("ADD", add_times), ("DEL", del_times)] {
        let title = format!("{verb} of a pod with 10,000 host ports");
        report.figure(&title, median(&times), "ms", TARGET_MS);
    }
}
