//! Finding out whether one record's elements are in place.

use cleat_cni::Result;
use cleat_net::nft::Table;

use super::elements::{self, Contents};
use super::tables::{self, TABLES};
use crate::liveness;
use crate::node::Node;
use crate::record::Record;
use crate::rules::living;

/// Names one of the record's elements that the kernel lacks, or a rule that they rely on.
pub fn missing_element(node: &Node, record: &Record) -> Result<Option<String>> {
    let records = with_living_siblings(node, record)?;
    for table in TABLES {
        let mut contents = Contents::of_record(table.family, record);
        if contents.is_empty() {
            continue;
        }
        if !has_its_rules(node, table)? {
            return Ok(Some(format!("a rule of the nftables table `{table}`")));
        }
        if records.len() > 1 {
            contents = Contents::of_records(table.family, &records);
        }
        let tag = record.tag();
        for (set, mut wanted) in contents.sets {
            wanted.retain(|_, it| it.comment.is_empty() || elements::belongs_to(it, &tag));
            let keys: Vec<&[u8]> = wanted.keys().map(Vec::as_slice).collect();
            let present = node.nft()?.elements_with(table, &set.name(), &keys)?;
            for (element, found) in wanted.values().zip(present) {
                if found.is_none_or(|found| found.value != element.value) {
                    let element = elements::describe(set, element);
                    return Ok(Some(format!("{element} in the nftables table `{table}`")));
                }
            }
        }
    }
    Ok(None)
}

/// The doctor asks this for every pod, so a yes is kept until the ruleset changes.
fn has_its_rules(node: &Node, table: Table) -> Result<bool> {
    let seen = (table.family, node.nft()?.generation()?);
    if node.whole_tables().contains(&seen) {
        return Ok(true);
    }
    let is_whole = tables::has_layout(node, table, &tables::sets_in(node, table)?)?;
    if is_whole {
        node.whole_tables().push(seen);
    }
    Ok(is_whole)
}

/// The record, and the other attachments of its container that may serve its host ports in its
/// place, in order of precedence.
fn with_living_siblings(node: &Node, record: &Record) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    if record.ports.is_some() {
        records = Record::siblings(node, &record.owner)?;
        records.retain(|sibling| !liveness::of_record(node, sibling).is_dead());
    }
    records.push(record.clone());
    living::sort_by_precedence(&mut records);
    Ok(records)
}
