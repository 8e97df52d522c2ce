//! Cleat's ADD as one bridge fills.

use std::fs;
use std::path::Path;

use crate::contender::Contender;
use crate::cost::{Cost, cpu, median, wall};
use crate::report::{Report, Target};
use crate::rig::Rig;

/// "The 250th" is the median of the ADDs this near to it.
const REACH: usize = 8;
const STRETCH: usize = 250;

pub fn run(report: &mut Report, disk: &Path, pods: u16) {
    let (costs, ticks) = fill(disk, pods, true);
    for nth in [10, STRETCH, 1000]
        .into_iter()
        .filter(|nth| *nth <= costs.len())
    {
        report.figure(
            &format!("ADD of pod {nth}"),
            near(&costs, nth),
            "ms",
            Target::None,
        );
    }
    if costs.len() >= STRETCH {
        let (title, growth) = ("ADD of pod 250 against pod 10", |costs: &[Cost]| {
            near(costs, STRETCH) / near(costs, 10)
        });
        report.figure(title, growth(&costs), "×", Target::AtMost(1.3));
        let (quiet, _) = fill(disk, (STRETCH + REACH) as u16, false);
        report.figure(
            &format!("{title}, with IPv6 off in the pods"),
            growth(&quiet),
            "×",
            Target::None,
        );
    }
    for (index, (costs, ticks)) in costs.chunks(STRETCH).zip(ticks.chunks(STRETCH)).enumerate() {
        let [user, kernel] = [0, 1].map(|mode| ticks.iter().map(|ticks| ticks[mode]).sum::<f64>());
        let mean = cpu(costs).iter().sum::<f64>() / costs.len() as f64;
        let pods = format!(
            "pods {} to {}",
            index * STRETCH + 1,
            index * STRETCH + costs.len()
        );
        for (place, share) in [("Cleat", user), ("the kernel", kernel)] {
            let title = format!("CPU for an ADD, {pods}: in {place}");
            report.figure(&title, mean * share / (user + kernel), "ms", Target::None);
        }
    }
}

fn near(costs: &[Cost], nth: usize) -> f64 {
    median(&wall(&costs[nth - 1 - REACH..costs.len().min(nth + REACH)]))
}

/// Each ADD's cost and busy ticks. With `ipv6`, a pod greets the whole bridge from its link-local address.
fn fill(disk: &Path, pods: u16, ipv6: bool) -> (Vec<Cost>, Vec<[f64; 2]>) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let (mut costs, mut ticks, mut jobs) = (vec![], vec![], rig.jobs(pods));
    for job in jobs.iter().filter(|_| !ipv6) {
        job.pod
            .set_sysctl("net/ipv6/conf/default/disable_ipv6", "1");
    }
    for job in &mut jobs {
        let before = busy_ticks();
        costs.push(rig.time(|| job.add()));
        let after = busy_ticks();
        ticks.push([after[0] - before[0], after[1] - before[1]]);
        rig.assert_attached(job);
        // All namespaces share one neighbour table, of 1,024 entries by default.
        rig.node.run("ip neighbour flush dev cni0");
        job.pod.run("ip neighbour flush dev eth0");
    }
    (costs, ticks)
}

/// The machine's ticks in user space and in the kernel. A process's own figures will not do: one that is too
/// short to meet a tick is counted as all user time.
fn busy_ticks() -> [f64; 2] {
    let stat = fs::read_to_string("/proc/stat").expect("/proc is mounted");
    let fields: Vec<f64> = stat
        .split_whitespace()
        .skip(1)
        .map_while(|field| field.parse().ok())
        .collect();
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = fields[..] else {
        panic!("{stat}")
    };
    [user + nice, system + irq + softirq]
}
