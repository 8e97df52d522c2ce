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
    for mapping in mappings {
        if is_counted(hints, mapping)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Adds `step` to the counter of each mapping.
pub fn add(hints: &Hints, mappings: &[Mapping], step: i8) -> Result<()> {
    for mapping in mappings {
        hints.add_to_counter(index(mapping), step)?;
    }
    Ok(())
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
