//! How many calls each plugin has served in this boot, and how long they took.

use std::time::Duration;

use cleat_cni::{Result, Verb};
use cleat_ipam::digest;

use super::context::Node;

/// The verbs that are counted. The order is part of the format.
pub const VERBS: [Verb; 5] = [Verb::Add, Verb::Del, Verb::Check, Verb::Gc, Verb::Status];

/// The upper ends of the buckets of durations, in seconds. They are part of the format too.
pub const BOUNDS: [f64; 12] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0,
];

/// The failures, the sum of the durations, and a count for each bucket and for all that took longer.
const NUMBERS: usize = 2 + BOUNDS.len() + 1;
const BYTES: usize = 128;
/// A plugin's slots lie together, at a place that its name decides.
const SLOTS_OF_A_PLUGIN: u16 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub failures: u64,
    pub microseconds: u64,
    /// Each call is in one bucket. The last has no upper end.
    pub buckets: [u64; BOUNDS.len() + 1],
}

impl Tally {
    pub fn read(node: &Node, plugin: &str, verb: Verb) -> Result<Tally> {
        match slot(plugin, verb) {
            Some(slot) if node.directory()?.exists() => {
                Ok(Tally::decode(&node.hints()?.tally(slot)?))
            }
            _ => Ok(Tally::default()),
        }
    }

    pub fn calls(&self) -> u64 {
        self.buckets
            .iter()
            .fold(0, |sum, count| sum.saturating_add(*count))
    }

    fn decode(bytes: &[u8; BYTES]) -> Tally {
        let mut numbers = [0; NUMBERS];
        for (number, bytes) in numbers.iter_mut().zip(bytes.as_chunks().0) {
            *number = u64::from_le_bytes(*bytes);
        }
        let [failures, microseconds, buckets @ ..] = numbers;
        Tally {
            failures,
            microseconds,
            buckets,
        }
    }

    fn encode(&self, bytes: &mut [u8; BYTES]) {
        let numbers = [self.failures, self.microseconds]
            .into_iter()
            .chain(self.buckets);
        for (number, bytes) in numbers.zip(bytes.as_chunks_mut().0) {
            *bytes = number.to_le_bytes();
        }
    }
}

/// Two plugins must not have the same slots.
pub fn slot(plugin: &str, verb: Verb) -> Option<u16> {
    let [a, b, ..] = digest::of(&[plugin]);
    let first = u16::from_be_bytes([a, b]) / SLOTS_OF_A_PLUGIN * SLOTS_OF_A_PLUGIN;
    let position = VERBS.iter().position(|counted| *counted == verb)?;
    Some(first + position as u16)
}

/// Counts a call. One that succeeds and changes nothing makes no state directory for that.
pub fn count<T>(
    node: &Node,
    plugin: &str,
    verb: Verb,
    result: &Result<T>,
    took: Duration,
) -> Result<()> {
    let Some(slot) = slot(plugin, verb) else {
        return Ok(());
    };
    if result.is_ok() && !node.has_changed() && !node.directory()?.exists() {
        return Ok(());
    }
    node.hints()?.change_tally(slot, |bytes| {
        let mut tally = Tally::decode(bytes);
        let bucket = BOUNDS.partition_point(|bound| *bound < took.as_secs_f64());
        tally.buckets[bucket] = tally.buckets[bucket].wrapping_add(1);
        tally.microseconds = tally.microseconds.wrapping_add(took.as_micros() as u64);
        tally.failures = tally.failures.wrapping_add(result.is_err().into());
        tally.encode(bytes);
    })
}
