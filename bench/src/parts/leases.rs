//! host-local on a store with few and with many live leases.

use std::path::Path;

use cleat_conformance::lists;
use serde_json::json;

use crate::contender::{Contender, Step};
use crate::cost::median;
use crate::report::{Report, Target};
use crate::rig::{self, Rig};

const SIZES: [usize; 2] = [10, 10_000];
const ROUNDS: usize = 101;

pub fn run(report: &mut Report, disk: &Path) {
    let cleat = Contender::cleat();
    let rig = Rig::new(&cleat, disk);
    let pod = rig.node.pod("pod");
    let step = |verb, size: usize, container: usize| {
        let config = json!({"type": "host-local", "ipam": lists::host_local("10.1.0.0/16"), "name": format!("with{size}")});
        let pod = pod.with_id(&format!("{container:064x}"));
        Step::plugin(&rig.cleat_dir(), verb, &pod, config)
    };
    for size in SIZES {
        rig.node.enter(|| {
            (0..size).for_each(|container| drop(rig::run(&step("ADD", size, container), &[])))
        });
    }
    let mut times = [[vec![], vec![]], [vec![], vec![]]];
    for round in 0..ROUNDS {
        for (store, size) in SIZES.into_iter().enumerate() {
            for (verb, times) in ["ADD", "DEL"].into_iter().zip(&mut times) {
                let step = step(verb, size, size + round);
                times[store].push(rig.time(|| drop(rig::run(&step, &[]))).wall_ms);
            }
        }
    }
    for size in SIZES {
        assert_eq!(rig.node.leases(&format!("with{size}")).len(), size);
    }
    for (verb, times) in ["ADD", "DEL"].into_iter().zip(times) {
        let [few, many] = times.map(|times| median(&times));
        report.figure(
            &format!("host-local {verb} with 10 leases"),
            few,
            "ms",
            Target::None,
        );
        let title = format!("host-local {verb} with 10,000 leases against 10");
        report.figure(&title, many / few, "×", Target::AtMost(2.0));
    }
}
