//! Runs a list one plugin at a time, for tests that look at the node between two plugins.

use cleat_conformance::{Failure, Network, Pod};
use serde_json::Value;

/// Runs the plugin at `index` of the list, and returns its result.
pub fn run_step(
    network: &Network,
    verb: &str,
    index: usize,
    pod: &Pod,
    previous: Option<&Value>,
) -> Result<Value, Failure> {
    network.step(verb, index, pod, previous)?.run().outcome()
}
