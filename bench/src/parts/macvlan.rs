//! A LAN is filled with macvlan pods and emptied, one pod at a time.

use std::path::Path;

use crate::contender::{GATEWAY, Kind, SUBNET};
use crate::cost::wall_times;
use crate::job::Job;
use crate::report::{Metric, Report, Target};
use crate::rig::{POD_PORT, Rig};
use crate::statistics::median;
use crate::turns::Lineup;
use crate::units::TIMES;

const LEAD_OVER_THE_REFERENCE: Target = Target::AtLeast(4.0);

/// One contender's medians, in milliseconds.
struct Outcome {
    add: f64,
    del: f64,
}

pub fn run(report: &mut Report, lineup: &Lineup, disk: &Path, pods: u16) {
    let outcomes = lineup.measure_each(|contender| measure(&Rig::new(contender, disk), pods));
    report.compare(
        Metric::new("macvlan ADD, median", "ms"),
        outcomes.iter().map(|outcome| outcome.add),
    );
    report.compare(
        Metric::new("macvlan DEL, median", "ms"),
        outcomes.iter().map(|outcome| outcome.del),
    );

    let mut of_the_reference = Vec::new();
    for (contender, outcome) in lineup.contenders.iter().zip(&outcomes) {
        if matches!(contender.kind, Kind::Iptables | Kind::Nftables) {
            of_the_reference.push(outcome.add);
        }
    }
    if let Some(fastest) = of_the_reference.into_iter().min_by(f64::total_cmp) {
        let title = "macvlan ADD: the lead over the reference";
        report.figure(
            title,
            fastest / outcomes[0].add,
            TIMES,
            LEAD_OVER_THE_REFERENCE,
        );
    }
}

fn measure(rig: &Rig, pods: u16) -> Outcome {
    let router = rig.node.lan(SUBNET);
    let mut jobs: Vec<Job> = (0..pods).map(|index| rig.macvlan_job(index)).collect();
    let mut adds = Vec::new();
    for job in &mut jobs {
        adds.push(rig.time(|| job.add()));
        job.pod.assert_reaches(GATEWAY, POD_PORT, &router);
    }
    let mut dels = Vec::new();
    for job in &jobs {
        dels.push(rig.time(|| job.del()));
        assert!(job.pod.link(&job.pod.ifname).is_null());
    }
    Outcome {
        add: median(&wall_times(&adds)),
        del: median(&wall_times(&dels)),
    }
}
