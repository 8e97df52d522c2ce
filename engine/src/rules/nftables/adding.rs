//! Adding one record's elements.

use cleat_cni::{Error, Result};
use cleat_net::nft::{Batch, Element, Table};
use cleat_net::{Errno, Tolerate};

use super::checking::missing_element;
use super::converge::{ATTEMPTS, converge};
use super::elements::Contents;
use super::tables::{self, TABLES, Usage};
use crate::node::Node;
use crate::record::Record;
use crate::rules::backend::{PortSharing, Support};

/// How the kernel says that a key is taken, or that a set has gone since we looked.
const IN_DISPUTE: [Errno; 3] = [Errno::EEXIST, Errno::EBUSY, Errno::ENOENT];

/// What a record wants in one table.
struct Wanted {
    table: Table<'static>,
    contents: Contents,
}

/// Adds the elements of a saved record, if the kernel supports them.
pub fn add_elements(node: &Node, record: &Record, sharing: PortSharing) -> Result<Support> {
    let mut wanted = Vec::new();
    for table in TABLES {
        let contents = Contents::of_record(table.family, record);
        if !contents.is_empty() {
            wanted.push(Wanted { table, contents });
        }
    }
    if wanted.is_empty() {
        // The record needs nothing here, but the call still repairs the other pods' rules.
        if tables::is_damaged(node)? {
            node.warn_on_error(converge(node));
        }
        return Ok(Support::Supported);
    }
    if sharing == PortSharing::None && tables_are_ready(node, &wanted)? && try_add(node, wanted)? {
        return Ok(Support::Supported);
    }
    add_by_converging(node, record)
}

/// Whether the tables have every set that is wanted, and none of them has lost its rules.
fn tables_are_ready(node: &Node, wanted: &[Wanted]) -> Result<bool> {
    let usage = Usage::load(node)?;
    let mut checked = Vec::new();
    for Wanted { table, contents } in wanted {
        if !usage.has(*table) {
            return Ok(false);
        }
        let present = tables::sets_in(node, *table)?;
        let has_the_sets = contents.sets.keys().all(|set| present.contains(set));
        if !has_the_sets || !tables::has_layout(node, *table, &present)? {
            return Ok(false);
        }
        checked.push(*table);
    }
    Ok(!tables::is_damaged_besides(node, &checked)?)
}

/// Adds the elements in one transaction. Returns false if the kernel disputes one of them.
fn try_add(node: &Node, wanted: Vec<Wanted>) -> Result<bool> {
    let mut batch = Batch::default();
    for Wanted { table, contents } in wanted {
        for (set, elements) in contents.sets {
            let elements: Vec<Element> = elements.into_values().collect();
            if set.is_for_isolation() {
                // Another pod on the bridge may have added these already.
                batch.ensure_elements(table, &set.name(), &elements);
            } else {
                batch.create_elements(table, &set.name(), &elements);
            }
        }
    }
    let committed = node.nft()?.commit(&batch).tolerate(&IN_DISPUTE)?;
    Ok(committed.is_some())
}

fn add_by_converging(node: &Node, record: &Record) -> Result<Support> {
    let mut attempts_left = ATTEMPTS;
    loop {
        if converge(node)? == Support::Unsupported {
            return Ok(Support::Unsupported);
        }
        let Some(rule) = missing_element(node, record)? else {
            return Ok(Support::Supported);
        };
        attempts_left -= 1;
        if attempts_left == 0 {
            // The pod's namespace went during the call, or a live pod whose record was lost has
            // the key.
            return Err(Error::conflict(format!(
                "{rule} cannot be made: another pod has it, or this one is gone; see `cleat ls`"
            )));
        }
    }
}
