//! Cleat's iptables backend against the reference's, on a bare node and beside many other rules.

use std::fmt::Write;
use std::path::Path;

use super::burst::median_burst_ms;
use crate::contender::{Contender, Kind};
use crate::cost::wall_times;
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::median;
use crate::units::TIMES;

const LEAD: Target = Target::AtLeast(3.0);
/// Each has five rules in the nat table, in two chains, as with kube-proxy.
const SERVICES: u32 = 3000;
/// Beside those rules the reference takes seconds for an ADD, so fewer pods must do.
const PODS_BESIDE_RULES: u16 = 17;

pub fn run(report: &mut Report, disk: &Path, pods: u16) {
    compare(report, "", disk, pods, |_| ());
    let pods = pods.min(PODS_BESIDE_RULES);
    compare(report, " beside 15,000 nat rules", disk, pods, add_services);
}

fn compare(report: &mut Report, scene: &str, disk: &Path, pods: u16, prepare: fn(&Rig)) {
    let contenders = [Kind::CleatOnIptables, Kind::Iptables].map(Contender::of);
    let add_ms = contenders.each_ref().map(|contender| {
        let rig = Rig::new(contender, disk);
        prepare(&rig);
        median(&wall_times(&rig.fill(pods)))
    });
    let burst_ms = contenders
        .each_ref()
        .map(|contender| median_burst_ms(contender, disk, pods, prepare));
    for (what, [ours, theirs]) in [("ADD", add_ms), ("burst", burst_ms)] {
        let title = format!("iptables backend{scene}: {what}");
        report.figure(&title, ours, "ms", Target::None);
        let title = format!("{title}, lead over the reference");
        report.figure(&title, theirs / ours, TIMES, LEAD);
    }
}

fn add_services(rig: &Rig) {
    let mut chains = String::from(":KUBE-SERVICES - [0:0]\n");
    let mut rules = String::from("-A PREROUTING -j KUBE-SERVICES\n");
    for number in 0..SERVICES {
        let address = format!("{}.{}", number / 250, number % 250 + 1);
        let _ = write!(
            chains,
            ":KUBE-SVC-{number} - [0:0]\n:KUBE-SEP-{number} - [0:0]\n"
        );
        let _ = write!(
            rules,
            "-A KUBE-SERVICES -d 10.96.{address} -p tcp --dport 80 -j KUBE-SVC-{number}\n\
             -A KUBE-SVC-{number} ! -s 10.0.0.0/8 -j MARK --or-mark 0x4000\n\
             -A KUBE-SVC-{number} -j KUBE-SEP-{number}\n\
             -A KUBE-SEP-{number} -s 10.9.{address} -j MARK --or-mark 0x4000\n\
             -A KUBE-SEP-{number} -p tcp -j DNAT --to-destination 10.9.{address}:80\n"
        );
    }
    let restore = rig.node.command("iptables-restore");
    restore
        .stdin(format!("*nat\n{chains}{rules}COMMIT\n"))
        .run()
        .success();
}
