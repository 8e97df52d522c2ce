//! The CPU time of an ADD as the node fills, for Cleat and for the bare program.

use std::path::Path;

use crate::contender::{Contender, Interface, Kind};
use crate::cost::{Cost, cpu_times};
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::median;
use crate::units::TIMES;

/// The pods are counted from one.
const EARLY_POD: usize = 10;
/// Each with the most that it may cost, against the early pod.
const LATER_PODS: [(usize, f64); 2] = [(110, 1.15), (500, 1.5)];
/// The time of one pod is the median of its ADD and of this many on either side.
const NEIGHBOURS: usize = 8;

pub fn run(report: &mut Report, disk: &Path, pods: u16) {
    for interface in [Interface::Bridge, Interface::Ptp] {
        for kind in [Kind::Cleat, Kind::Bare] {
            let contender = Contender {
                interface,
                ..Contender::of(kind)
            };
            let adds = Rig::new(&contender, disk).fill(pods + NEIGHBOURS as u16);
            report_growth(report, &contender, &adds);
        }
    }
}

fn report_growth(report: &mut Report, contender: &Contender, adds: &[Cost]) {
    let who = format!("{} on {}", contender.name, contender.interface.name());
    let early = cpu_ms_around(adds, EARLY_POD);
    let title = format!("{who}: CPU for pod {EARLY_POD}");
    report.figure(&title, early, "ms", Target::None);
    for (pod, most) in LATER_PODS {
        if pod + NEIGHBOURS > adds.len() {
            continue;
        }
        let target = match contender.kind {
            Kind::Bare => Target::None,
            _ => Target::AtMost(most),
        };
        let title = format!("{who}: pod {pod} against pod {EARLY_POD}");
        report.figure(&title, cpu_ms_around(adds, pod) / early, TIMES, target);
    }
}

fn cpu_ms_around(adds: &[Cost], pod: usize) -> f64 {
    median(&cpu_times(&adds[pod - 1 - NEIGHBOURS..pod + NEIGHBOURS]))
}
