//! What a survey and its findings amount to.

use cleat_cni::{Code, Error, Result};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use super::calls;
use super::series::Gauge;
use crate::doctor::{self, Finding, Severity};
use crate::survey::{Survey, state};

pub fn registry_of(survey: &Survey, findings: &[Finding]) -> Registry {
    let problems = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Problem)
        .count();

    // The registry ends each description with a full stop.
    let mut registry = Registry::with_prefix("cleat");
    registry.register(
        "info",
        "Cleat's version, and the fingerprint of the config in effect",
        info(survey),
    );
    registry.register(
        "range_capacity",
        "Addresses that a range set can give to pods",
        range_capacity(survey),
    );
    registry.register(
        "range_used",
        "Addresses of a range set that are leased",
        range_used(survey),
    );
    registry.register(
        "attachments",
        "Attachments that are alive, dead or unknown",
        attachments(survey),
    );
    registry.register(
        "findings",
        "The doctor's findings of each kind",
        findings_by_kind(findings),
    );
    registry.register(
        "problems",
        "The doctor's findings that are problems",
        Gauge::unlabelled(problems),
    );
    survey.look(
        "the tallies of calls",
        calls::register(&survey.node, &mut registry),
    );
    registry.register(
        "unseen",
        "Parts of the node that could not be examined",
        Gauge::unlabelled(survey.unseen().len()),
    );
    registry
}

/// Uses the classic text format, not OpenMetrics, because node_exporter's textfile collector reads that one.
pub fn encode(registry: &Registry) -> Result<String> {
    let mut page = String::new();
    prometheus_text::encode(&mut page, registry)
        .map_err(|error| Error::new(Code::IO, format!("cannot write the metrics: {error}")))?;
    Ok(page)
}

fn info(survey: &Survey) -> Gauge {
    let version = env!("CARGO_PKG_VERSION");
    let fingerprint = doctor::fingerprint(survey);
    let mut gauge = Gauge::default();
    gauge.add(&[("version", version), ("fingerprint", &fingerprint)], 1);
    gauge
}

fn range_capacity(survey: &Survey) -> Gauge {
    let mut gauge = Gauge::default();
    for pool in &survey.pools {
        for set in &pool.sets {
            let labels = [("network", &*pool.network), ("range", &set.to_string())];
            gauge.add(&labels, set.capacity());
        }
    }
    gauge
}

fn range_used(survey: &Survey) -> Gauge {
    let mut gauge = Gauge::default();
    for pool in &survey.pools {
        for set in &pool.sets {
            if let Some(used) = pool.used(Some(set)) {
                let labels = [("network", &*pool.network), ("range", &set.to_string())];
                gauge.add(&labels, used as u128);
            }
        }
    }
    gauge
}

fn attachments(survey: &Survey) -> Gauge {
    let mut gauge = Gauge::default();
    // A network that has a list has a sample for every state, even at zero.
    for network in survey.all_networks() {
        for state in ["alive", "dead", "unknown"] {
            gauge.add(&[("network", &network.list.name), ("state", state)], 0);
        }
    }
    for entry in &survey.entries {
        let (state, _reason) = state(entry.life());
        gauge.add(&[("network", &entry.network), ("state", state)], 1);
    }
    gauge
}

fn findings_by_kind(findings: &[Finding]) -> Gauge {
    let mut gauge = Gauge::default();
    for finding in findings {
        let severity = finding.severity.word();
        gauge.add(&[("check", finding.check), ("severity", severity)], 1);
    }
    gauge
}
