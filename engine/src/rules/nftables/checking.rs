//! Finding out whether one record's elements are in place.

use cleat_cni::Result;

use super::elements::{self, Contents, Owner};
use super::tables::{self, TABLES};
use crate::liveness;
use crate::node::Node;
use crate::record::Record;
use crate::rules::living;

/// Names one of the record's elements that the kernel lacks, or a rule that they rely on.
pub fn missing_element(node: &Node, record: &Record) -> Result<Option<String>> {
    let records = with_living_siblings(node, record)?;
    for table in TABLES {
        if Contents::of_record(table.family, record).is_empty() {
            continue;
        }
        let present = tables::sets_in(node, table)?;
        if !tables::has_layout(node, table, &present)? {
            return Ok(Some(format!("a rule of the nftables table `{table}`")));
        }
        let tag = record.tag();
        for (set, wanted) in Contents::of_records(table.family, &records).sets {
            let set_name = set.name();
            for element in wanted.values() {
                if Owner::of(element).is_some_and(|owner| owner.tag != tag) {
                    continue;
                }
                let found = node.nft()?.element(table, &set_name, &element.key)?;
                if found.is_none_or(|found| found.value != element.value) {
                    let element = elements::describe(set, element);
                    return Ok(Some(format!("{element} in the nftables table `{table}`")));
                }
            }
        }
    }
    Ok(None)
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
