//! host-local on a store with few and with many live leases.

use std::path::Path;

use cleat_conformance::{Pod, lists};
use serde_json::json;

use crate::contender::Contender;
use crate::report::{Report, Target};
use crate::rig::Rig;
use crate::statistics::median;
use crate::step::{Step, Verb};
use crate::units::TIMES;

const FEW_LEASES: usize = 10;
const MANY_LEASES: usize = 10_000;
const ROUNDS: usize = 101;
const SLOWDOWN_TARGET: Target = Target::AtMost(2.0);

pub fn run(report: &mut Report, disk: &Path) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let pod = rig.node.pod("pod");
    let mut small = Store::filled(&rig, &pod, FEW_LEASES);
    let mut large = Store::filled(&rig, &pod, MANY_LEASES);
    for round in 0..ROUNDS {
        small.time_add_and_del(round);
        large.time_add_and_del(round);
    }
    small.assert_size_unchanged();
    large.assert_size_unchanged();
    report_verb(report, Verb::Add, &small.add_times, &large.add_times);
    report_verb(report, Verb::Del, &small.del_times, &large.del_times);
}

fn report_verb(report: &mut Report, verb: Verb, with_few: &[f64], with_many: &[f64]) {
    let verb = verb.name();
    let title = format!("host-local {verb} with 10 leases");
    report.figure(&title, median(with_few), "ms", Target::None);

    let title = format!("host-local {verb} with 10,000 leases against 10");
    let slowdown = median(with_many) / median(with_few);
    report.figure(&title, slowdown, TIMES, SLOWDOWN_TARGET);
}

/// One network's lease store. All of its containers share the namespace of `pod`.
struct Store<'a> {
    rig: &'a Rig<'a>,
    pod: &'a Pod,
    network: String,
    size: usize,
    add_times: Vec<f64>,
    del_times: Vec<f64>,
}

impl<'a> Store<'a> {
    /// A store that real ADDs have filled with `size` leases.
    fn filled(rig: &'a Rig, pod: &'a Pod, size: usize) -> Store<'a> {
        let store = Store {
            rig,
            pod,
            network: format!("with{size}"),
            size,
            add_times: Vec::new(),
            del_times: Vec::new(),
        };
        rig.node.enter(|| {
            for container in 0..size {
                store.step(Verb::Add, container).run(&[]);
            }
        });
        store
    }

    fn time_add_and_del(&mut self, round: usize) {
        let new_container = self.size + round;
        self.add_times.push(self.time(Verb::Add, new_container));
        self.del_times.push(self.time(Verb::Del, new_container));
    }

    fn time(&self, verb: Verb, container: usize) -> f64 {
        let step = self.step(verb, container);
        let cost = self.rig.time(|| {
            step.run(&[]);
        });
        cost.wall_ms
    }

    fn step(&self, verb: Verb, container: usize) -> Step {
        let config = json!({
            "type": "host-local",
            "ipam": lists::host_local("10.1.0.0/16"),
            "name": self.network,
        });
        let pod = self.pod.with_id(&format!("{container:064x}"));
        Step::plugin(&self.rig.cleat_dir(), verb, &pod, config)
    }

    fn assert_size_unchanged(&self) {
        assert_eq!(self.rig.node.leases(&self.network).len(), self.size);
    }
}
