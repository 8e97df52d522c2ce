//! The operator's commands on a large node.

use std::path::Path;

use cleat_conformance::eventually;
use cleat_conformance::lists::{self, Patch};
use serde_json::json;

use crate::contender::{Contender, Kind};
use crate::cost::Cost;
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::median;
use crate::units::TIMES;

const ROUNDS: usize = 3;
const PODS_ON_IPTABLES: u16 = 250;
const DEAD_PODS: u16 = 800;

pub fn run(report: &mut Report, disk: &Path) {
    let few = doctor_ms_on_networks(disk, 20);
    let many = doctor_ms_on_networks(disk, 200);
    report.figure("The doctor on 200 networks", many, "ms", Target::None);
    let title = "The doctor on 200 networks against 20";
    report.figure(title, many / few, TIMES, Target::AtMost(12.0));
    doctor_on_iptables(report, disk);
    gc(report, disk);
}

fn doctor_ms(rig: &Rig) -> f64 {
    let time = |_| Cost::of(|| _ = rig.cleat("doctor").run().success()).wall_ms;
    median(&(0..ROUNDS).map(time).collect::<Vec<f64>>())
}

/// Each network has a bridge and a pod of its own, and is chosen by name, as under podman.
fn doctor_ms_on_networks(disk: &Path, networks: u16) -> f64 {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let mut pods = Vec::new();
    for number in 0..networks {
        let bridge = lists::bridge(&format!("10.2.{number}.0/24"));
        let bridge = bridge.with(json!({"bridge": format!("cni-podman{number}")}));
        let list =
            lists::of([bridge, lists::portmap()]).with(json!({"name": format!("net{number}")}));
        let file = format!("/etc/cni/net.d/net{number}.conflist");
        rig.node.write(file, &list.to_string());
        let pod = rig.node.pod(&format!("pod{number}"));
        rig.node.network(list).add(&pod).expect("an ADD");
        pods.push(pod);
    }
    doctor_ms(&rig)
}

fn doctor_on_iptables(report: &mut Report, disk: &Path) {
    let cleat = Contender::of(Kind::CleatOnIptables);
    let rig = Rig::new(&cleat, disk);
    let _jobs = rig.started_jobs(PODS_ON_IPTABLES);
    // After another tool's change, nothing that the ADDs have learnt counts.
    rig.node.run("iptables -t nat -N OTHER");
    let title = format!("The doctor on {PODS_ON_IPTABLES} pods with iptables rules");
    report.figure(&title, doctor_ms(&rig), "ms", Target::None);

    let strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=execve"];
    let trace = rig.cleat("doctor").wrapped(&strace).run().success().stderr;
    let saves = trace.matches(r#"-save", "-t", "nat"]"#).count();
    let title = format!("{title}: `iptables-save` of the nat table");
    report.figure(&title, saves as f64, "runs", Target::AtMost(1.0));
}

fn gc(report: &mut Report, disk: &Path) {
    let [now, at_first] = [Kind::Cleat, Kind::FirstRelease].map(|kind| gc_cpu_ms(disk, kind));
    let title = format!("CPU for `cleat gc` of {DEAD_PODS} dead pods");
    report.figure(&title, now, "ms", Target::None);
    let title = format!("{title}: lead over the first release");
    report.figure(&title, at_first / now, TIMES, Target::AtLeast(10.0));
}

fn gc_cpu_ms(disk: &Path, kind: Kind) -> f64 {
    let cleat = Contender::of(kind);
    let rig = Rig::new(&cleat, disk);
    let jobs = rig.started_jobs(DEAD_PODS);
    // With no tracked flow, gc would have none to look through.
    rig.assert_attached(&jobs[0]);
    for job in &jobs {
        job.pod.vanish();
    }
    eventually("the pods have gone", || {
        rig.node.links_of_kind("veth").is_empty()
    });
    let cost = Cost::of(|| _ = rig.cleat("gc").run().success());
    assert_eq!(rig.node.leases("testnet").len(), 0);
    cost.cpu_ms
}
