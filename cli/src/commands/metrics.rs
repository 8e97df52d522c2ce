//! `cleat metrics`, in Prometheus's text format.

use std::collections::BTreeMap;

use cleat_cni::text;

use crate::doctor::{self, Severity};
use crate::output::print;
use crate::survey::{Places, Survey, state};

/// A metric's values, by their labels. Two samples with the same labels add up.
#[derive(Default)]
struct Gauge(BTreeMap<String, u128>);

impl Gauge {
    fn add(&mut self, labels: &[(&str, &str)], value: u128) {
        let label = |(name, value): &(&str, &str)| {
            format!(
                "{name}=\"{}\"",
                text::printable(value)
                    .replace('\\', "\\\\")
                    .replace('"', "\\\"")
            )
        };
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        let sum = self
            .0
            .entry(if labels.is_empty() {
                labels
            } else {
                format!("{{{labels}}}")
            })
            .or_default();
        *sum = sum.saturating_add(value);
    }

    fn single(labels: &[(&str, &str)], value: usize) -> Gauge {
        let mut gauge = Gauge::default();
        gauge.add(labels, value as u128);
        gauge
    }

    fn print(&self, name: &str, help: &str) {
        let samples: String = self
            .0
            .iter()
            .map(|(labels, value)| format!("cleat_{name}{labels} {value}\n"))
            .collect();
        print(
            format!("# HELP cleat_{name} {help}\n# TYPE cleat_{name} gauge\n{samples}").as_bytes(),
        );
    }
}

pub fn run(places: &Places) {
    let survey = Survey::take(places);
    let findings = doctor::examine(&survey);
    let [mut capacity, mut used, mut attachments, mut found] = <[Gauge; 4]>::default();
    for pool in &survey.pools {
        for set in &pool.sets {
            let labels = [("network", &*pool.network), ("range", &set.to_string())];
            capacity.add(&labels, set.capacity());
            pool.used(Some(set))
                .into_iter()
                .for_each(|count| used.add(&labels, count as u128));
        }
    }
    for network in &survey.networks {
        for state in ["alive", "dead", "unknown"] {
            attachments.add(&[("network", &network.list.name), ("state", state)], 0);
        }
    }
    for entry in &survey.entries {
        attachments.add(
            &[
                ("network", &entry.network),
                ("state", state(entry.life()).0),
            ],
            1,
        );
    }
    for finding in &findings {
        found.add(
            &[
                ("check", finding.check),
                ("severity", finding.severity.word()),
            ],
            1,
        );
    }
    let problems = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Problem)
        .count();
    let about = [
        ("version", env!("CARGO_PKG_VERSION")),
        ("fingerprint", &doctor::fingerprint(&survey)),
    ];

    Gauge::single(&about, 1).print(
        "info",
        "Cleat's version, and the fingerprint of the config in effect.",
    );
    capacity.print(
        "range_capacity",
        "Addresses that a range set can give to pods.",
    );
    used.print("range_used", "Addresses of a range set that are leased.");
    attachments.print(
        "attachments",
        "Attachments that are alive, dead or unknown.",
    );
    found.print("findings", "The doctor's findings of each kind.");
    Gauge::single(&[], problems).print("problems", "The doctor's findings that are problems.");
    Gauge::single(&[], survey.unseen().len())
        .print("unseen", "Parts of the node that could not be examined.");
    survey.report_unseen();
}
