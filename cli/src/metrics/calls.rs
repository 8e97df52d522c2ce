//! The plugins' calls in this boot.

use std::fmt;

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_engine::node::tally::{BOUNDS, Tally, VERBS};
use cleat_plugins::TABLE;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::series::Counter;

const MICROSECONDS_PER_SECOND: f64 = 1e6;

type Labels = [(&'static str, &'static str); 2];

/// A verb that a plugin has never served has no samples.
pub fn register(node: &Node, registry: &mut Registry) -> Result<()> {
    let mut counts = Counter::default();
    let mut durations = Durations(Vec::new());
    for plugin in TABLE {
        for verb in VERBS {
            let tally = Tally::read(node, plugin.name, verb)?;
            if tally.calls() == 0 {
                continue;
            }
            let labels = [("plugin", plugin.name), ("verb", verb.as_str())];
            let successes = tally.calls().saturating_sub(tally.failures);
            for (outcome, count) in [("success", successes), ("failure", tally.failures)] {
                counts
                    .0
                    .add(&[labels[0], labels[1], ("outcome", outcome)], count.into());
            }
            durations.0.push((labels, tally));
        }
    }
    registry.register("calls", "The plugins' calls in this boot", counts);
    registry.register(
        "call_duration_seconds",
        "How long those calls took",
        durations,
    );
    Ok(())
}

#[derive(Debug)]
struct Durations(Vec<(Labels, Tally)>);

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (labels, tally) in &self.0 {
            // The library adds the last bucket, `+Inf`.
            let buckets: Vec<(f64, u64)> = BOUNDS.into_iter().zip(tally.buckets).collect();
            let seconds = tally.microseconds as f64 / MICROSECONDS_PER_SECOND;
            let mut sample = encoder.encode_family(labels)?;
            sample.encode_histogram::<NoLabelSet>(seconds, tally.calls(), &buckets, None)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
