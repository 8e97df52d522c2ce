//! `cleat metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;

use cleat_cni::{Code, Error, Result, text};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::doctor::{self, Finding, Severity};
use crate::output::print;
use crate::survey::{Places, Survey, state};

pub fn run(places: &Places) -> Result<()> {
    let survey = Survey::take(places);
    let findings = doctor::examine(&survey);
    let problems = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Problem)
        .count();

    // The registry ends each description with a full stop.
    let mut registry = Registry::with_prefix("cleat");
    registry.register(
        "info",
        "Cleat's version, and the fingerprint of the config in effect",
        info(&survey),
    );
    registry.register(
        "range_capacity",
        "Addresses that a range set can give to pods",
        range_capacity(&survey),
    );
    registry.register(
        "range_used",
        "Addresses of a range set that are leased",
        range_used(&survey),
    );
    registry.register(
        "attachments",
        "Attachments that are alive, dead or unknown",
        attachments(&survey),
    );
    registry.register(
        "findings",
        "The doctor's findings of each kind",
        findings_by_kind(&findings),
    );
    registry.register(
        "problems",
        "The doctor's findings that are problems",
        Gauge::unlabelled(problems),
    );
    registry.register(
        "unseen",
        "Parts of the node that could not be examined",
        Gauge::unlabelled(survey.unseen().len()),
    );

    print(encode(&registry)?.as_bytes());
    survey.report_unseen();
    Ok(())
}

/// Uses the classic text format, not OpenMetrics, because node_exporter's textfile collector reads that one.
fn encode(registry: &Registry) -> Result<String> {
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

/// A metric's values, sorted by their labels. The library's own gauges come out in random order, and its
/// integers cannot hold the capacity of an IPv6 range.
#[derive(Debug, Default)]
struct Gauge(BTreeMap<Vec<(&'static str, String)>, u128>);

impl Gauge {
    fn unlabelled(value: usize) -> Gauge {
        let mut gauge = Gauge::default();
        gauge.add(&[], value as u128);
        gauge
    }

    /// Two samples with the same labels add up.
    fn add(&mut self, labels: &[(&'static str, &str)], value: u128) {
        let labels = labels
            .iter()
            .map(|(name, value)| (*name, text::printable(value)))
            .collect();
        let sum = self.0.entry(labels).or_default();
        *sum = sum.saturating_add(value);
    }
}

impl EncodeMetric for Gauge {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (labels, &value) in &self.0 {
            let mut sample = encoder.encode_family(labels)?;
            match u64::try_from(value) {
                Ok(exact) => sample.encode_gauge(&exact)?,
                // Prometheus reads every value as a float, so it loses nothing by this.
                Err(_) => sample.encode_gauge(&(value as f64))?,
            }
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(label: &str, value: u128) -> String {
        let mut gauge = Gauge::default();
        gauge.add(&[("label", label)], value);
        let mut registry = Registry::default();
        registry.register("name", "Help", gauge);
        encode(&registry).unwrap().lines().last().unwrap().into()
    }

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        assert_eq!(sample("a\"b\\c\n", 1), r#"name{label="a\"b\\c\\n"} 1"#);
    }

    #[test]
    fn a_large_capacity_keeps_its_value() {
        let of_a_64 = (1 << 64) - 2;
        assert_eq!(
            sample("", of_a_64),
            r#"name{label=""} 18446744073709551614"#
        );
        for capacity in [1 << 64, (1 << 80) - 2, u128::MAX] {
            let line = sample("", capacity);
            let (_, value) = line.split_once(' ').unwrap();
            assert_eq!(value.parse::<f64>(), capacity.to_string().parse());
        }
    }
}
