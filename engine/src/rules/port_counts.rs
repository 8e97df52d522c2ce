//! One counter for each protocol and host port, which lets an ADD of a free port read no records.
//!
//! A counter is at least the number of mappings that live pods hold. It goes up before a record
//! is written and down after it is removed, so a kill can only leave it too high.

use std::collections::HashMap;

use cleat_cni::Result;

use crate::node::Hints;
use crate::record::Mapping;

/// Whether some record may hold the mapping's protocol and host port.
pub fn is_counted(hints: &Hints, mapping: &Mapping) -> Result<bool> {
    Ok(hints.counter(index(mapping))? != 0)
}

pub(super) fn is_any_counted(hints: &Hints, mappings: &[Mapping]) -> Result<bool> {
    for run in Run::all(hints, mappings)? {
        if run.places.iter().any(|place| run.counts[*place] != 0) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Adds `step` to the counter of each mapping. One at its highest value has lost count, and stays.
pub fn add(hints: &Hints, mappings: &[Mapping], step: i8) -> Result<()> {
    for mut run in Run::all(hints, mappings)? {
        for place in run.places {
            if run.counts[place] != u8::MAX {
                run.counts[place] = run.counts[place].saturating_add_signed(step);
            }
        }
        hints.set_counters(run.first, &run.counts)?;
    }
    Ok(())
}

/// Counters that lie close together, and are read and written at once.
struct Run {
    first: u64,
    counts: Vec<u8>,
    /// Where in `counts` each mapping has its counter.
    places: Vec<usize>,
}

impl Run {
    const WIDEST_GAP: u64 = 256;

    fn all(hints: &Hints, mappings: &[Mapping]) -> Result<Vec<Run>> {
        let mut indices: Vec<u64> = mappings.iter().map(index).collect();
        indices.sort_unstable();
        let mut runs = Vec::new();
        for close in indices.chunk_by(|one, next| next - one <= Run::WIDEST_GAP) {
            let (Some(&first), Some(&last)) = (close.first(), close.last()) else {
                continue;
            };
            runs.push(Run {
                first,
                counts: hints.counters(first..=last)?,
                places: close.iter().map(|index| (index - first) as usize).collect(),
            });
        }
        Ok(runs)
    }
}

/// Makes the counters cover `held`, which are all the mappings on the node.
pub(super) fn cover(hints: &Hints, held: &[Mapping]) -> Result<()> {
    let mut counts: HashMap<u64, u8> = HashMap::new();
    for mapping in held {
        let count = counts.entry(index(mapping)).or_default();
        *count = count.saturating_add(1);
    }
    for (index, count) in counts {
        hints.raise_counter_to(index, count)?;
    }
    Ok(())
}

/// This is part of the hints' format.
fn index(mapping: &Mapping) -> u64 {
    ((mapping.protocol as u64) << u16::BITS) | u64::from(mapping.host_port)
}
