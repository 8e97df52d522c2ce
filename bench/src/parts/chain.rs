//! A node is filled and emptied, one pod at a time.

use std::path::Path;

use crate::contender::Contender;
use crate::cost::{Cost, cpu, median, percentile, wall};
use crate::report::{Comparison, Report, Target};
use crate::rig::Rig;

struct Run {
    adds: Vec<Cost>,
    dels: Vec<Cost>,
    peak_bytes: f64,
}

pub fn run(report: &mut Report, contenders: &[Contender], disk: &Path, pods: u16) {
    let runs: Vec<Run> = contenders
        .iter()
        .map(|contender| measure(&Rig::new(contender, disk), pods))
        .collect();
    let row = |title, unit, figure: fn(&Run) -> f64| {
        Comparison::new(title, unit, runs.iter().map(figure))
    };
    for comparison in [
        row("ADD, median", "ms", |run| median(&wall(&run.adds))).headline(10.0),
        row("ADD, p99", "ms", |run| percentile(&wall(&run.adds), 99)),
        row("CPU for an ADD", "ms", |run| median(&cpu(&run.adds))).headline(10.0),
        row("DEL, median", "ms", |run| median(&wall(&run.dels))).headline(1.5),
        row("DEL, p99", "ms", |run| percentile(&wall(&run.dels), 99)),
        row("CPU for a DEL", "ms", |run| median(&cpu(&run.dels))),
        row("Peak memory", "MB", |run| run.peak_bytes / 1e6),
    ] {
        report.compare(contenders, comparison);
    }
    report.figure(
        "First ADD on an empty node",
        runs[0].adds[0].wall_ms,
        "ms",
        Target::None,
    );
    report.figure(
        "Peak memory",
        runs[0].peak_bytes / 1e6,
        "MB",
        Target::AtMost(4.0),
    );
}

fn measure(rig: &Rig, pods: u16) -> Run {
    let (mut jobs, mut adds, mut dels) = (rig.jobs(pods), vec![], vec![]);
    for job in &mut jobs {
        adds.push(rig.time(|| job.add()));
        rig.assert_attached(job);
    }
    let extra = rig.job(pods, 1);
    let peak_bytes = rig.node.enter(|| extra.peak_memory());
    for job in &jobs {
        dels.push(rig.time(|| job.del()));
        rig.assert_detached(job);
    }
    Run {
        adds,
        dels,
        peak_bytes,
    }
}
