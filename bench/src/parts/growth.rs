//! Cleat's ADD as one bridge fills.

use std::fs;
use std::path::Path;

use crate::contender::Contender;
use crate::cost::Cost;
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::{mean, median};
use crate::units::TIMES;

// The pods whose ADD is reported, counted from one.
const EARLY_POD: usize = 10;
const LATE_POD: usize = 250;
const LAST_POD: usize = 1000;
/// The time of one pod is the median of its ADD and of this many on either side.
const NEIGHBOURS: usize = 8;
/// CPU time is reported for groups of this many pods.
const GROUP_SIZE: usize = 250;
const GROWTH_TARGET: Target = Target::AtMost(1.3);

/// With IPv6 on, a new pod sends multicasts to the whole bridge from its link-local address.
#[derive(Clone, Copy, PartialEq)]
enum PodIpv6 {
    On,
    Off,
}

/// One ADD.
struct Sample {
    cost: Cost,
    ticks: Ticks,
}

pub fn run(report: &mut Report, disk: &Path, pods: u16) {
    let samples = fill_bridge(disk, pods, PodIpv6::On);
    for pod in [EARLY_POD, LATE_POD, LAST_POD] {
        if pod <= samples.len() {
            let title = format!("ADD of pod {pod}");
            report.figure(&title, add_ms_around(&samples, pod), "ms", Target::None);
        }
    }
    if samples.len() >= LATE_POD {
        let title = format!("ADD of pod {LATE_POD} against pod {EARLY_POD}");
        report.figure(&title, growth(&samples), TIMES, GROWTH_TARGET);

        let without_ipv6 = fill_bridge(disk, (LATE_POD + NEIGHBOURS) as u16, PodIpv6::Off);
        let title = format!("{title}, with IPv6 off in the pods");
        report.figure(&title, growth(&without_ipv6), TIMES, Target::None);
    }
    for (index, group) in samples.chunks(GROUP_SIZE).enumerate() {
        let first_pod = index * GROUP_SIZE + 1;
        report_cpu(report, first_pod, group);
    }
}

/// Divides a group's mean CPU time between Cleat and the kernel, in proportion to their ticks.
fn report_cpu(report: &mut Report, first_pod: usize, group: &[Sample]) {
    let cpu_times: Vec<f64> = group.iter().map(|sample| sample.cost.cpu_ms).collect();
    let user: f64 = group.iter().map(|sample| sample.ticks.user).sum();
    let kernel: f64 = group.iter().map(|sample| sample.ticks.kernel).sum();
    let last_pod = first_pod + group.len() - 1;
    for (place, ticks) in [("Cleat", user), ("the kernel", kernel)] {
        let title = format!("CPU for an ADD, pods {first_pod} to {last_pod}: in {place}");
        let cpu_ms = mean(&cpu_times) * ticks / (user + kernel);
        report.figure(&title, cpu_ms, "ms", Target::None);
    }
}

fn growth(samples: &[Sample]) -> f64 {
    add_ms_around(samples, LATE_POD) / add_ms_around(samples, EARLY_POD)
}

fn add_ms_around(samples: &[Sample], pod: usize) -> f64 {
    let start = pod - 1 - NEIGHBOURS;
    let end = samples.len().min(pod + NEIGHBOURS);
    let around = &samples[start..end];
    let times: Vec<f64> = around.iter().map(|sample| sample.cost.wall_ms).collect();
    median(&times)
}

fn fill_bridge(disk: &Path, pods: u16, ipv6: PodIpv6) -> Vec<Sample> {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let mut jobs = rig.jobs(pods);
    if ipv6 == PodIpv6::Off {
        for job in &jobs {
            job.pod
                .set_sysctl("net/ipv6/conf/default/disable_ipv6", "1");
        }
    }
    let mut samples = Vec::new();
    for job in &mut jobs {
        let before = Ticks::now();
        let cost = rig.time(|| job.add());
        let ticks = Ticks::now().since(&before);
        samples.push(Sample { cost, ticks });
        rig.assert_attached(job);
        // All namespaces share one neighbour table, of 1,024 entries by default.
        rig.node.run("ip neighbour flush dev cni0");
        job.pod.run("ip neighbour flush dev eth0");
    }
    samples
}

/// The clock ticks for which the whole machine was busy. A process's own figures will not do: one
/// that is too short to meet a tick is counted as all user time.
struct Ticks {
    user: f64,
    kernel: f64,
}

impl Ticks {
    fn now() -> Ticks {
        let stat = fs::read_to_string("/proc/stat").expect("/proc is mounted");
        // The file starts with the word "cpu", and then the totals of all cores.
        let totals: Vec<f64> = stat
            .split_whitespace()
            .skip(1)
            .map_while(|field| field.parse().ok())
            .collect();
        let [user, nice, system, _idle, _iowait, irq, softirq, ..] = totals[..] else {
            panic!("{stat}")
        };
        Ticks {
            user: user + nice,
            kernel: system + irq + softirq,
        }
    }

    fn since(&self, earlier: &Ticks) -> Ticks {
        Ticks {
            user: self.user - earlier.user,
            kernel: self.kernel - earlier.kernel,
        }
    }
}
