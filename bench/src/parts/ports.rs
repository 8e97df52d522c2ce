//! Pods with very many host ports.

use std::path::Path;

use crate::contender::{Contender, Kind};
use crate::cost::{Cost, wall_times};
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::median;
use crate::units::TIMES;

pub const MANY_PORTS: u16 = 10_000;
const ROUNDS: usize = 3;
const TARGET_MS: Target = Target::AtMost(1000.0);
const REPEATED_DELS: usize = 21;

pub fn run(report: &mut Report, disk: &Path) {
    many_ports(report, disk);
    all_ports(report, disk);
    repeated_del(report, disk);
}

fn all_ports(report: &mut Report, disk: &Path) {
    let [now, at_first, bare] = [Kind::Cleat, Kind::FirstRelease, Kind::BareWithRules]
        .map(|kind| all_ports_cpu_ms(disk, kind));
    let title = "CPU for ADD and DEL of 65,535 host ports";
    report.figure(title, now, "ms", Target::None);
    let lead = format!("{title}: lead over the first release");
    report.figure(&lead, at_first / now, TIMES, Target::AtLeast(3.0));
    let floor = format!("The bare program with rules: {title}");
    report.figure(&floor, bare, "ms", Target::None);
}

fn all_ports_cpu_ms(disk: &Path, kind: Kind) -> f64 {
    let contender = Contender::of(kind);
    let rig = Rig::new(&contender, disk);
    let mut job = rig.job_with_ports(0, 1..=u16::MAX);
    let add = rig.time(|| job.add());
    rig.assert_attached(&job);
    let del = rig.time(|| job.del());
    rig.assert_detached(&job);
    add.cpu_ms + del.cpu_ms
}

fn repeated_del(report: &mut Report, disk: &Path) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let mut gone = rig.job_with_ports(1, 80..=80);
    rig.time(|| gone.add());
    rig.time(|| gone.del());
    let median_ms = || {
        let costs: Vec<Cost> = (0..REPEATED_DELS)
            .map(|_| rig.time(|| gone.del()))
            .collect();
        median(&wall_times(&costs))
    };
    let alone = median_ms();
    let mut large = rig.only_job(MANY_PORTS);
    rig.time(|| large.add());
    let title = "A repeated DEL, beside a pod with 10,000 host ports against none";
    report.figure(title, median_ms() / alone, TIMES, Target::AtMost(2.0));
    rig.assert_attached(&large);
}

fn many_ports(report: &mut Report, disk: &Path) {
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
