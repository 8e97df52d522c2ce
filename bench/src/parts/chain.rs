//! A node is filled and emptied, one pod at a time.

use std::path::Path;

use crate::cost::{Cost, cpu_times, wall_times};
use crate::report::{Metric, Report, Target};
use crate::rig::Rig;
use crate::statistics::{median, percentile};
use crate::turns::Lineup;
use crate::units::BYTES_PER_MB;

const ADD_TARGET_LEAD: f64 = 15.0;
const DEL_TARGET_LEAD: f64 = 2.0;
const MEMORY_TARGET_MB: Target = Target::AtMost(4.0);

/// One contender's figures.
struct Outcome {
    add: Times,
    del: Times,
    first_add_ms: f64,
    peak_mb: f64,
}

/// A summary of all calls with one verb, in milliseconds.
struct Times {
    median: f64,
    p99: f64,
    median_cpu: f64,
}

impl Times {
    fn of(costs: &[Cost]) -> Times {
        Times {
            median: median(&wall_times(costs)),
            p99: percentile(&wall_times(costs), 99),
            median_cpu: median(&cpu_times(costs)),
        }
    }
}

pub fn run(report: &mut Report, lineup: &Lineup, disk: &Path, pods: u16) {
    let outcomes = lineup.measure_each(|contender| measure(&Rig::new(contender, disk), pods));
    report.compare(
        Metric::new("ADD, median", "ms").headline(ADD_TARGET_LEAD),
        outcomes.iter().map(|outcome| outcome.add.median),
    );
    report.compare(
        Metric::new("ADD, p99", "ms"),
        outcomes.iter().map(|outcome| outcome.add.p99),
    );
    report.compare(
        Metric::new("CPU for an ADD", "ms").headline(ADD_TARGET_LEAD),
        outcomes.iter().map(|outcome| outcome.add.median_cpu),
    );
    report.compare(
        Metric::new("DEL, median", "ms").headline(DEL_TARGET_LEAD),
        outcomes.iter().map(|outcome| outcome.del.median),
    );
    report.compare(
        Metric::new("DEL, p99", "ms"),
        outcomes.iter().map(|outcome| outcome.del.p99),
    );
    report.compare(
        Metric::new("CPU for a DEL", "ms"),
        outcomes.iter().map(|outcome| outcome.del.median_cpu),
    );
    report.compare(
        Metric::new("Peak memory", "MB"),
        outcomes.iter().map(|outcome| outcome.peak_mb),
    );

    let cleat = &outcomes[0];
    let title = "First ADD on an empty node";
    report.figure(title, cleat.first_add_ms, "ms", Target::None);
    report.figure("Peak memory", cleat.peak_mb, "MB", MEMORY_TARGET_MB);
}

fn measure(rig: &Rig, pods: u16) -> Outcome {
    let mut jobs = rig.jobs(pods);
    let mut adds = Vec::new();
    for job in &mut jobs {
        adds.push(rig.time(|| job.add()));
        rig.assert_attached(job);
    }

    // Memory is measured with one more pod on the full node.
    let extra = rig.job(pods);
    let peak_bytes = rig.node.enter(|| extra.peak_memory());

    let mut dels = Vec::new();
    for job in &jobs {
        dels.push(rig.time(|| job.del()));
        rig.assert_detached(job);
    }
    Outcome {
        add: Times::of(&adds),
        del: Times::of(&dels),
        first_add_ms: adds[0].wall_ms,
        peak_mb: peak_bytes / BYTES_PER_MB,
    }
}
