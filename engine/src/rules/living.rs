//! The records whose rules belong in the kernel, and their order of precedence.

use cleat_cni::Result;

use crate::liveness;
use crate::node::Node;
use crate::record::Record;

/// The records that have rules and are not proved dead, in order of precedence.
pub fn records(node: &Node) -> Result<Vec<Record>> {
    let mut records = Record::all(node)?;
    records.retain(|record| record.has_rules() && !liveness::of_record(node, record).is_dead());
    sort_by_precedence(&mut records);
    Ok(records)
}

/// Where several records publish one host port, the first in this order serves it.
pub fn sort_by_precedence(records: &mut [Record]) {
    records.sort_by_key(|record| (port_order(record), record.owner.clone()));
}

/// The record's place among the attachments of its container that share a host port.
pub fn port_order(record: &Record) -> u32 {
    record.ports.as_ref().map_or(0, |ports| ports.order)
}
