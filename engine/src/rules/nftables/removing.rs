//! Removing one attachment's elements, or our tables whole.

use cleat_cni::Result;
use cleat_net::nft::{Batch, Element};

use super::conditional;
use super::converge::converge_with;
use super::elements::{Contents, belongs_to};
use super::generation::commit_deletions;
use super::owners;
use super::pods::has_unrecorded_port;
use super::tables::{self, TABLES, Usage};
use crate::node::{Backend, Node};
use crate::record::{Parts, Record, Tag};
use crate::rules::shared_addresses;

/// Removes the elements of `going`. Where another attachment of its container wants one of its
/// host ports, that attachment takes the port over. So does a twin with what names their address.
pub fn remove_elements(node: &Node, going: &Record, staying: &Record) -> Result<()> {
    if shares_a_port_with_a_sibling(node, going)? || shares_an_element_with_a_twin(node, going)? {
        converge_with(node, staying)?;
        return Ok(());
    }
    let tag = going.tag();
    let ends_isolation = is_last_to_need_isolation(node, going)?;
    let mut batch = Batch::default();
    for table in TABLES {
        for (set, elements) in Contents::of_record(table.family, going).sets {
            let set_name = set.name();
            let mut unwanted = Vec::new();
            // The kernel deletes by key, and by now a key may be another pod's.
            let keys: Vec<&[u8]> = elements.keys().map(Vec::as_slice).collect();
            let present = node.nft()?.elements_with(table, &set_name, &keys)?;
            for found in present.into_iter().flatten() {
                if belongs_to(&found, &tag) || (ends_isolation && set.is_for_isolation()) {
                    unwanted.push(found);
                }
            }
            batch.delete_elements(table, &set_name, &unwanted);
        }
    }
    commit_deletions(node, &batch)?;
    if !staying.has_rules() && !going.rebuilt {
        // A slot that stays set costs only time.
        let _ = owners::remove(node, &tag);
    }
    Ok(())
}

fn shares_a_port_with_a_sibling(node: &Node, record: &Record) -> Result<bool> {
    let Some(ours) = &record.ports else {
        return Ok(false);
    };
    for sibling in Record::siblings(node, &record.owner)? {
        if let Some(theirs) = &sibling.ports
            && theirs.overlap(ours).is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn shares_an_element_with_a_twin(node: &Node, going: &Record) -> Result<bool> {
    let is_masqueraded = going.masquerade == Some(Backend::Nftables);
    if !is_masqueraded && going.ports_in(Backend::Nftables).is_none() {
        return Ok(false);
    }
    shared_addresses::has_recorded_twin(node, going)
}

/// Whether the record isolates a bridge, and no other pod can be relying on that.
fn is_last_to_need_isolation(node: &Node, going: &Record) -> Result<bool> {
    let Some(bridge) = isolated_bridge(going) else {
        return Ok(false);
    };
    let records = Record::all(node)?;
    if has_unrecorded_port(node, bridge, &records)? {
        return Ok(false);
    }
    let another_needs_it = records
        .iter()
        .any(|record| record.owner != going.owner && isolated_bridge(record) == Some(bridge));
    Ok(!another_needs_it)
}

fn isolated_bridge(record: &Record) -> Option<&str> {
    let isolation = record.isolation_in(Backend::Nftables)?;
    Some(&isolation.bridge)
}

/// Removes the elements of an attachment that has no record, finding them by their comments.
/// Returns whether there were any.
pub fn remove_tagged(node: &Node, tag: &Tag, parts: Parts) -> Result<bool> {
    // A DEL goes on without the hints.
    if owners::surely_has_none(node, tag).unwrap_or(false) {
        return Ok(false);
    }
    let mut batch = Batch::default();
    for table in TABLES {
        for set in tables::sets_in(node, table)? {
            let is_meant = set.part().without(parts) == Parts::NONE;
            if !is_meant {
                continue;
            }
            let elements = tables::elements_in(node, table, set)?.into_values();
            let own: Vec<Element> = elements.filter(|found| belongs_to(found, tag)).collect();
            batch.delete_elements(table, &set.name(), &own);
        }
    }
    commit_deletions(node, &batch)?;
    Ok(!batch.is_empty())
}

/// Deletes our tables whole.
pub fn remove_tables(node: &Node) -> Result<()> {
    let mut batch = Batch::default();
    for table in TABLES {
        if node.nft()?.has_table(table)? {
            batch.delete_table(table);
        }
    }
    for (family, tag) in conditional::all(node)? {
        conditional::delete(&mut batch, family, &tag);
    }
    commit_deletions(node, &batch)?;
    Usage::default().save(node)
}
