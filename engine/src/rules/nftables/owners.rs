//! Which attachments may have elements in our tables. A DEL that finds no record would otherwise have
//! to read every element, and runtimes repeat their DELs.
//!
//! Each tag has a slot in the hints, which is set before an element is made. The slots count only
//! while our tables are [trusted](super::generation).

use cleat_cni::Result;

use super::generation::Generation;
use crate::node::{Hints, Node};
use crate::record::Tag;

const NOBODY: u64 = 0;
/// Several tags have the slot, or one whose elements no record lists.
const SEVERAL: u64 = u64::MAX;

fn slot_of(tag: &Tag) -> usize {
    (tag.rank() % Hints::OWNERS as u64) as usize
}

fn mark_of(tag: &Tag) -> u64 {
    tag.rank().max(1)
}

fn with_tag(slot: u64, tag: &Tag) -> u64 {
    if slot == NOBODY || slot == mark_of(tag) {
        mark_of(tag)
    } else {
        SEVERAL
    }
}

/// This and the next two are for a caller that holds the rules lock.
pub fn add(node: &Node, tag: &Tag) -> Result<()> {
    let hints = node.hints()?;
    let before = hints.owner(slot_of(tag))?;
    let after = with_tag(before, tag);
    if after != before {
        hints.set_owners(slot_of(tag), &[after])?;
    }
    Ok(())
}

pub fn remove(node: &Node, tag: &Tag) -> Result<()> {
    let hints = node.hints()?;
    if hints.owner(slot_of(tag))? == mark_of(tag) {
        hints.set_owners(slot_of(tag), &[NOBODY])?;
    }
    Ok(())
}

pub fn replace_all(node: &Node, recorded: &[Tag], orphans: &[Tag]) -> Result<()> {
    let mut slots = vec![NOBODY; Hints::OWNERS];
    for tag in recorded {
        slots[slot_of(tag)] = with_tag(slots[slot_of(tag)], tag);
    }
    for tag in orphans {
        slots[slot_of(tag)] = SEVERAL;
    }
    node.hints()?.set_owners(0, &slots)
}

pub fn surely_has_none(node: &Node, tag: &Tag) -> Result<bool> {
    if Generation::if_trusted(node)?.is_none() {
        return Ok(false);
    }
    let slot = node.hints()?.owner(slot_of(tag))?;
    Ok(slot != mark_of(tag) && slot != SEVERAL)
}
