//! Writing a new record's rules, and those that live pods have lost.

use std::collections::HashSet;

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::iptables::Edit;

use super::assigned::assigned_parts;
use super::chains::Table;
use super::checking::SavedRules;
use super::lines::{LOOPBACK_GUARD, Lines};
use super::programs::program;
use crate::node::{Hint, Node};
use crate::record::{Parts, Record};
use crate::rules::living;

/// Writes the rules that the record assigns to iptables.
pub fn add(node: &Node, record: &Record) -> Result<()> {
    let parts = assigned_parts(record);
    if parts == Parts::NONE {
        return Ok(());
    }
    if parts.ports {
        node.hints()?.set(Hint::IptablesPortsUsed, 1)?;
    }
    write_tables(node, Some(record), &living::records(node)?)
}

/// Brings back lost rules on a node whose host ports are in iptables. Any other node runs nothing.
pub fn restore_if_used(node: &Node) -> Result<()> {
    if node.directory()?.exists() && node.hints()?.get(Hint::IptablesPortsUsed)? != 0 {
        let _lock = node.lock_rules()?;
        restore(node)?;
    }
    Ok(())
}

/// Brings back the rules that live pods have lost. The caller holds the rules lock.
pub fn restore(node: &Node) -> Result<()> {
    write_tables(node, None, &living::records(node)?)
}

/// Writes the rules of `new`, and those that `living` pods have lost from the same tables. With no
/// new record, goes through every table in which a living pod has rules.
pub fn write_tables(node: &Node, new: Option<&Record>, living: &[Record]) -> Result<()> {
    let users = match new {
        Some(record) => std::slice::from_ref(record),
        None => living,
    };
    for family in Family::BOTH {
        let mut edits = Vec::new();
        for table in Table::ALL {
            let has_lines = |record| !Lines::of(table, family, record).is_empty();
            if users.iter().any(has_lines) {
                edits.push(edit_table(node, table, family, new, living)?);
            }
        }
        if !edits.is_empty() {
            program(family, None)?.apply(&edits)?;
        }
    }
    Ok(())
}

fn edit_table(
    node: &Node,
    table: Table,
    family: Family,
    new: Option<&Record>,
    living: &[Record],
) -> Result<Edit> {
    let mut edit = program(family, None)?.read(table.name())?;
    let saved = SavedRules::of(&edit);
    let mut to_write = Vec::new();
    for record in living {
        let is_new = new.is_some_and(|new| new.owner == record.owner);
        if !is_new && saved.missing(&Lines::of(table, family, record)).is_some() {
            to_write.push(record);
        }
    }
    if !to_write.is_empty() {
        node.report_repair(format!(
            "restored the iptables {} rules of {} pods, which another tool had removed",
            table.name(),
            to_write.len()
        ));
    }
    if let Some(record) = new {
        to_write.push(record);
    }
    rewrite(&mut edit, table, family, &to_write, living);
    if table == Table::Mangle {
        edit.ensure_first(LOOPBACK_GUARD);
    }
    Ok(edit)
}

/// Writes the records' rules, and replaces their own chains whole.
fn rewrite(edit: &mut Edit, table: Table, family: Family, records: &[&Record], living: &[Record]) {
    let mut emptied = HashSet::new();
    for record in records {
        let lines = Lines::of(table, family, record);
        for chain in &lines.own_chains {
            let is_first_user = emptied.insert(chain.clone());
            if !is_first_user || !edit.empty_chain(chain) {
                continue;
            }
            // The chain also held the rules of the container's other interfaces on this network.
            for other in living.iter().filter(|other| other.owner != record.owner) {
                let theirs = Lines::of(table, family, other);
                if theirs.own_chains.contains(chain) {
                    theirs.write_to(edit);
                }
            }
        }
        lines.write_to(edit);
    }
}
