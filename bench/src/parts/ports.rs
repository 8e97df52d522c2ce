//! One pod with very many host ports.

use std::path::Path;

use crate::contender::Contender;
use crate::cost::median;
use crate::report::{Report, Target};
use crate::rig::Rig;

pub const MANY: u16 = 10_000;
const ROUNDS: usize = 3;

pub fn run(report: &mut Report, disk: &Path) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let (mut job, mut adds, mut dels) = (rig.job(0, MANY), vec![], vec![]);
    for _ in 0..ROUNDS {
        adds.push(rig.time(|| job.add()).wall_ms);
        rig.assert_attached(&job);
        dels.push(rig.time(|| job.del()).wall_ms);
        rig.assert_detached(&job);
    }
    for (verb, times) in [("ADD", adds), ("DEL", dels)] {
        let title = format!("{verb} of a pod with 10,000 host ports");
        report.figure(&title, median(&times), "ms", Target::AtMost(1000.0));
    }
}
