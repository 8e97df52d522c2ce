//! Metrics whose values are known when the page is made.

use std::collections::BTreeMap;
use std::fmt;

use cleat_cni::text;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// A metric's values, sorted by their labels. The library's own gauges come out in random order, and its
/// integers cannot hold the capacity of an IPv6 range.
#[derive(Debug, Default)]
pub struct Gauge(BTreeMap<Vec<(&'static str, String)>, u128>);

impl Gauge {
    pub fn unlabelled(value: usize) -> Gauge {
        let mut gauge = Gauge::default();
        gauge.add(&[], value as u128);
        gauge
    }

    /// Two samples with the same labels add up.
    pub fn add(&mut self, labels: &[(&'static str, &str)], value: u128) {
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

/// The same for a counter. The registry adds `_total` to its name.
#[derive(Debug, Default)]
pub struct Counter(pub Gauge);

impl EncodeMetric for Counter {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (labels, &value) in &self.0.0 {
            let value = u64::try_from(value).unwrap_or(u64::MAX);
            let mut sample = encoder.encode_family(labels)?;
            sample.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Counter
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::registry::Registry;

    use super::*;
    use crate::metrics::encode;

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
