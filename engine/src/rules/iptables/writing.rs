//! Writing a new record's rules, and those that live pods have lost.
//!
//! The two never share a transaction, so that a rule of one pod that iptables refuses fails no other.

use std::collections::HashSet;

use cleat_cni::text::counted;
use cleat_cni::{Code, Error, Errors, Result};
use cleat_net::Family;
use cleat_net::iptables::Edit;

use super::assigned::assigned_parts;
use super::chains::{HOST_PORTS, Table};
use super::checking::SavedRules;
use super::lines::Lines;
use super::pod_chains;
use super::programs::{Tables, is_installed};
use super::stale;
use super::{entrance, guard};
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
    if guard::is_needed_by(record) {
        node.hints()?.set(Hint::IptablesGuardUsed, 1)?;
    }
    write_new(node, record, &living::records(node)?)
}

/// Brings back lost rules on a node whose host ports are in iptables. Any other node runs nothing.
pub fn restore_if_used(node: &Node) -> Result<()> {
    if node.directory()?.exists() {
        restore_beside_nftables(node)?;
    }
    Ok(())
}

/// The same, for an ADD that has put its ports in nftables, and so has a state directory.
pub fn restore_beside_nftables(node: &Node) -> Result<()> {
    if node.hints()?.get(Hint::IptablesPortsUsed)? != 0 {
        let _lock = node.lock_rules()?;
        restore(node)?;
    }
    Ok(())
}

/// Guards the links that are marked, also where only the reference's pods have host ports.
pub fn write_guard(node: &Node) -> Result<()> {
    let _lock = node.lock_rules()?;
    node.hints()?.set(Hint::IptablesGuardUsed, 1)?;
    guard::write(node, &living::records(node)?)
}

fn has_guard_been_used(node: &Node) -> Result<bool> {
    Ok(node.hints()?.get(Hint::IptablesGuardUsed)? != 0)
}

/// Makes the rules of NAT those of the live pods, after another tool has changed the ruleset. The caller
/// holds the rules lock.
pub fn restore_nat(node: &Node) -> Result<()> {
    let living = living::records(node)?;
    let has_own_rules = living
        .iter()
        .map(assigned_parts)
        .any(|parts| parts.interface || parts.ports);
    if has_own_rules || has_guard_been_used(node)? {
        return write_lost_in(node, &living, &[Table::Nat, Table::Mangle]);
    }
    // kube-proxy changes the ruleset all day, and makes the tables slow to read.
    let hints = node.hints()?;
    let chains = stale::digest_of_chains(node)?;
    if chains == Some(hints.get(Hint::JudgedChains)?) {
        return Ok(());
    }
    write_lost_in(node, &living, &[Table::Nat])?;
    hints.set(Hint::JudgedChains, chains.unwrap_or(0))
}

/// Brings back the rules that live pods have lost. The caller holds the rules lock.
pub fn restore(node: &Node) -> Result<()> {
    write_lost(node, &living::records(node)?)
}

/// Writes the rules of a new record, and those that `living` pods have lost from the same tables.
fn write_new(node: &Node, record: &Record, living: &[Record]) -> Result<()> {
    for writer in Writer::all(node, living) {
        if writer.is_essential() && !writer.lines(record).is_empty() {
            writer.add(record)?;
        }
    }
    Ok(())
}

/// Goes through every table in which a living pod has rules, and brings back the lost ones.
pub fn write_lost(node: &Node, living: &[Record]) -> Result<()> {
    write_lost_in(node, living, &Table::ALL)
}

fn write_lost_in(node: &Node, living: &[Record], tables: &[Table]) -> Result<()> {
    let mut errors = Errors::default();
    // `route_localnet` outlasts the last pod with ports.
    let may_be_open = has_guard_been_used(node)? && is_installed();
    if may_be_open || living.iter().any(guard::is_needed_by) {
        errors.note(guard::write(node, living));
    }
    if tables.contains(&Table::Filter) {
        errors.note(entrance::restore(node, living));
    }
    for writer in Writer::all(node, living) {
        if !tables.contains(&writer.table) {
            continue;
        }
        if living.iter().any(|record| !writer.lines(record).is_empty())
            || stale::may_be_in(node, writer.table, writer.family)?
        {
            if writer.is_essential() {
                errors.note(writer.restore_all());
            } else {
                node.warn_on_error(writer.restore_all());
            }
        }
    }
    errors.finish()
}

/// Writes to one table of one family.
struct Writer<'a> {
    node: &'a Node,
    table: Table,
    family: Family,
    living: &'a [Record],
}

impl<'a> Writer<'a> {
    fn all(node: &'a Node, living: &'a [Record]) -> Vec<Writer<'a>> {
        let mut writers = Vec::new();
        for family in Family::BOTH {
            for table in Table::ALL {
                writers.push(Writer {
                    node,
                    table,
                    family,
                    living,
                });
            }
        }
        writers
    }

    fn is_essential(&self) -> bool {
        Table::ESSENTIAL.contains(&self.table)
    }

    /// A pod's rules in the mangle table follow those in the nat table, in the same run.
    fn add(&self, record: &Record) -> Result<()> {
        let mut edits = self.edits_for(record)?;
        let mangle = Writer {
            table: Table::Mangle,
            ..*self
        };
        if self.table != Table::Nat || mangle.lines(record).is_empty() {
            return self.apply(&edits);
        }
        let optional = self.node.warn_on_error(mangle.edits_for(record));
        edits.extend(optional.unwrap_or_default());
        let applied = self.apply(&edits);
        if applied.is_err() && self.has_rules_of(record) {
            self.node.warn_on_error(applied);
            return Ok(());
        }
        applied
    }

    fn has_rules_of(&self, record: &Record) -> bool {
        let Ok(edit) = self.read() else {
            return false;
        };
        SavedRules::of(&edit).missing(&self.lines(record)).is_none()
    }

    /// Restores the other pods' lost rules, and returns the edits that add the record's.
    fn edits_for(&self, record: &Record) -> Result<Vec<Edit>> {
        let mut edit = self.read_without_stale(Some(record))?;
        if self.may_have_lost_guard(&edit, record)? {
            self.node
                .warn_on_error(guard::write(self.node, self.living));
        }
        // The running pods go first, since of two rules for one port the first serves it.
        let mut damaged = self.damaged(&edit);
        damaged.retain(|other| other.owner != record.owner);
        if !damaged.is_empty() {
            self.node.warn_on_error(self.restore(&damaged));
            edit = self.read()?;
        }
        let lines = self.lines(record);
        if let Some(chain) = lines.chain_missing_from(&edit) {
            let problem = format!(
                "the nat table of {} has no chain {chain}; start the program that makes it, or \
                 remove the key",
                self.family.pick("iptables", "ip6tables")
            );
            return Err(Error::config("externalSetMarkChain", problem));
        }
        let mut edits = Vec::new();
        if self.table == Table::Nat && self.family == Family::V4 && guard::is_needed_by(record) {
            edits.push(guard::edit(self.node, self.living)?);
        }
        edits.push(self.rewritten(edit, &[record]));
        Ok(edits)
    }

    /// Whether the table shows a flush, after which the new record does not bring the guard back.
    fn may_have_lost_guard(&self, edit: &Edit, record: &Record) -> Result<bool> {
        if self.table != Table::Nat || self.family != Family::V4 || guard::is_needed_by(record) {
            return Ok(false);
        }
        Ok(edit.jumps_to(HOST_PORTS).is_empty() && has_guard_been_used(self.node)?)
    }

    fn restore_all(&self) -> Result<()> {
        let damaged = self.damaged(&self.read_without_stale(None)?);
        if damaged.is_empty() {
            return Ok(());
        }
        self.restore(&damaged)
    }

    /// Restores all the records that iptables takes. Halving finds the others in few runs.
    fn restore(&self, records: &[&Record]) -> Result<()> {
        let mut errors = Errors::default();
        let mut restored = 0;
        let mut groups = vec![records];
        while let Some(group) = groups.pop() {
            let mut edit = self.rewritten(self.read()?, group);
            self.put_rivals_last(&mut edit, group);
            match (self.apply(&[edit]), group) {
                (Ok(()), _) => restored += group.len(),
                (Err(error), _) if error.code == Code::TRY_AGAIN => return Err(error),
                (Err(error), [record]) => {
                    let pod = record.describe();
                    let error = error.within(format!("cannot restore the rules of {pod}"));
                    errors.note::<()>(Err(error));
                }
                (Err(_), _) => {
                    let (first, second) = group.split_at(group.len() / 2);
                    groups.push(second);
                    groups.push(first);
                }
            }
        }
        // The pods of an earlier release never had the other rules.
        if restored > 0 && self.is_essential() {
            self.node.report_repair(format!(
                "restored the iptables {} rules of {}, which another tool had removed",
                self.table.name(),
                counted(restored, "pod")
            ));
        }
        errors.finish()
    }

    /// A reload can bring back a chain for a port that a living pod has taken since, with no proof that
    /// the chain's own pod is dead. The chain stays then, but behind the living pod's.
    fn put_rivals_last(&self, edit: &mut Edit, restored: &[&Record]) {
        for (name, chain) in pod_chains::all(edit) {
            let mut owners = self.living.iter().map(|record| &record.owner);
            let is_living = owners.any(|owner| owner.container == chain.container);
            if is_living || !chain.contests(restored.iter().copied()) {
                continue;
            }
            for jump in edit.jumps_to(&name) {
                edit.delete(&jump);
                edit.ensure_last(&jump);
            }
        }
    }

    /// The living pods that have lost a rule which can be written again.
    fn damaged(&self, edit: &Edit) -> Vec<&Record> {
        let saved = SavedRules::of(edit);
        let mut damaged = Vec::new();
        for record in self.living {
            let lines = self.lines(record).possible_in(edit);
            if saved.missing(&lines).is_some() {
                damaged.push(record);
            }
        }
        damaged
    }

    /// Adds the records' rules, and replaces their own chains whole.
    fn rewritten(&self, mut edit: Edit, records: &[&Record]) -> Edit {
        let mut emptied = HashSet::new();
        for record in records {
            let lines = self.lines(record).possible_in(&edit);
            for chain in &lines.own_chains {
                let is_first_user = emptied.insert(chain.clone());
                if is_first_user && edit.empty_chain(chain) {
                    self.write_other_users(&mut edit, chain, record);
                }
            }
            lines.write_to(&mut edit);
        }
        edit
    }

    /// A pod's chain also holds the rules of the container's other interfaces on this network.
    fn write_other_users(&self, edit: &mut Edit, chain: &String, record: &Record) {
        for other in self.living {
            let theirs = self.lines(other).possible_in(edit);
            if other.owner != record.owner && theirs.own_chains.contains(chain) {
                theirs.write_to(edit);
            }
        }
    }

    fn apply(&self, edits: &[Edit]) -> Result<()> {
        Tables::of(self.node, self.family, None)?.apply(edits)?;
        Ok(())
    }

    fn read_without_stale(&self, new: Option<&Record>) -> Result<Edit> {
        stale::read_without(self.node, self.table, self.family, new, self.living)
    }

    fn read(&self) -> Result<Edit> {
        Tables::of(self.node, self.family, None)?.read(self.table.name())
    }

    fn lines(&self, record: &Record) -> Lines {
        Lines::of(self.table, self.family, record)
    }
}
