//! Adding one record's elements.

use cleat_cni::{Error, Result};
use cleat_net::nft::{Batch, Element, Table};
use cleat_net::{Errno, Tolerate};

use super::checking::missing_element;
use super::converge::{ATTEMPTS, Converged, converge_with};
use super::elements::Contents;
use super::generation::{self, Generation};
use super::owners;
use super::sets::Set;
use super::tables::{self, TABLES, Usage};
use crate::node::Node;
use crate::record::Record;
use crate::rules::backend::{PortSharing, Support};

/// How the kernel says that a key is taken, or that a set has gone since we looked.
const IN_DISPUTE: [Errno; 3] = [Errno::EEXIST, Errno::EBUSY, Errno::ENOENT];

/// Having more elements than this refused costs more than asking whether their sets exist.
const FEW_ELEMENTS: usize = 256;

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
        if generation::may_have_changed(node)? {
            node.warn_on_error(converge_for(node, record));
        }
        return Ok(Support::Supported);
    }
    owners::add(node, &record.tag())?;
    if add_directly(node, wanted, sharing)? {
        return Ok(Support::Supported);
    }
    add_by_converging(node, record)
}

/// The short way, for trusted tables. Returns whether it could be taken.
fn add_directly(node: &Node, wanted: Vec<Wanted>, sharing: PortSharing) -> Result<bool> {
    if sharing == PortSharing::None
        && let Some(before) = Generation::if_trusted(node)?
        && tables_are_ready(node, &wanted)?
        && try_add(node, wanted)?
    {
        before.after(1).trust(node)?;
        return Ok(true);
    }
    Ok(false)
}

/// Whether trusted tables may have every set that is wanted. If one is missing, the kernel refuses
/// its elements. So we look only where no element would show that, or where there are very many.
fn tables_are_ready(node: &Node, wanted: &[Wanted]) -> Result<bool> {
    let usage = Usage::load(node)?;
    for Wanted { table, contents } in wanted {
        if !usage.has(*table) {
            return Ok(false);
        }
        // The sets of host ports are made together, and so are those of isolation.
        let is_filled = |set| {
            contents
                .sets
                .get(set)
                .is_some_and(|elements| !elements.is_empty())
        };
        let has_no_port = contents.has_set(Set::Hairpin) && !Set::PORTS.iter().any(is_filled);
        let is_large = contents
            .sets
            .values()
            .any(|elements| elements.len() > FEW_ELEMENTS);
        if has_no_port || is_large {
            let present = tables::sets_in(node, *table)?;
            if !contents.sets.keys().all(|set| present.contains(set)) {
                return Ok(false);
            }
        }
    }
    Ok(true)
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
        match converge_for(node, record)? {
            Converged::Unsupported => return Ok(Support::Unsupported),
            Converged::WithAllOwn => return Ok(Support::Supported),
            Converged::InDoubt => {}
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

/// `part` lists only the rules that this call adds. The saved record has the others too.
fn converge_for(node: &Node, part: &Record) -> Result<Converged> {
    let saved = Record::load(node, &part.tag())?;
    converge_with(node, saved.as_ref().unwrap_or(part))
}
