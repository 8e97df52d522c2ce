//! Making the tables agree with all the records, in one transaction.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cleat_cni::Result;
use cleat_net::nft::{Batch, Element, Table};
use cleat_net::{Errno, Tolerate};

use super::conditional;
use super::elements::{Contents, Owner};
use super::guard;
use super::layout::Layout;
use super::orphans::orphans;
use super::sets::Set;
use super::tables::{self, IPV4, TABLES, Usage};
use crate::node::Node;
use crate::record::{Record, Tag};
use crate::rules::backend::Support;
use crate::rules::living;

/// Our lock does not stop another tool from flushing a table between our reading and our writing,
/// so a failure is final only after this many attempts.
pub const ATTEMPTS: usize = 3;

/// How the kernel says that it lacks a feature.
const UNSUPPORTED: [Errno; 4] = [
    Errno::EOPNOTSUPP,
    Errno::ENOENT,
    Errno::EAFNOSUPPORT,
    Errno::EINVAL,
];

/// Makes the tables agree with the records of the live pods, if the kernel supports their rules.
/// The elements of a live pod that has lost its record stay. The caller holds the rules lock.
pub fn converge(node: &Node) -> Result<Support> {
    converge_with(node, None)
}

/// Like [`converge`], but `replacement` stands in for its owner's saved record.
pub fn converge_with(node: &Node, replacement: Option<&Record>) -> Result<Support> {
    for _ in 0..ATTEMPTS {
        let mut records = living::records(node)?;
        if let Some(replacement) = replacement {
            records.retain(|record| record.owner != replacement.owner);
            records.push(replacement.clone());
        }
        if try_to_converge(node, &records)? == Support::Supported {
            return Ok(Support::Supported);
        }
    }
    Ok(Support::Unsupported)
}

fn try_to_converge(node: &Node, records: &[Record]) -> Result<Support> {
    let mut usage = Usage::load(node)?;
    let spared = living_orphans(node)?;
    let was_damaged = tables::is_damaged(node)?;

    let mut batch = Batch::default();
    for table in TABLES {
        let mut wanted = Contents::of_records(table.family, records);
        // Every record with host ports calls for the hairpin set.
        let has_host_ports = wanted.has_set(Set::Hairpin);
        if table.family == IPV4.family && (has_host_ports || usage.has_guard()) {
            // The table stays in use, so that a flush is noticed and the guard restored.
            wanted.require(&Set::PORTS);
            usage.insert_guard();
        }
        if table.family == IPV4.family {
            guard::require(node, &mut wanted, records)?;
        }
        let plan = Plan::new(node, table, wanted, &spared)?;
        if plan.sets_after.is_empty() {
            usage.remove(table);
        } else {
            usage.insert(table);
        }
        plan.add_to(node, &mut batch)?;
    }
    if !batch.is_empty() && node.nft()?.commit(&batch).tolerate(&UNSUPPORTED)?.is_none() {
        return Ok(Support::Unsupported);
    }
    usage.save(node)?;

    if was_damaged {
        node.report_repair(
            "restored the nftables rules of all live pods, which another tool had flushed".into(),
        );
    }
    for record in records {
        conditional::add(node, record)?;
    }
    Ok(Support::Supported)
}

/// The attachments that have lost their records, but are not proved dead.
fn living_orphans(node: &Node) -> Result<HashSet<Tag>> {
    let mut orphans = orphans(node)?;
    orphans.retain(|_, life| !life.is_dead());
    Ok(orphans.into_keys().collect())
}

/// What must change in one table.
struct Plan {
    table: Table<'static>,
    sets_before: BTreeSet<Set>,
    sets_after: BTreeSet<Set>,
    to_delete: BTreeMap<Set, Vec<Element>>,
    to_add: Contents,
}

impl Plan {
    /// Compares the table with `wanted`. An element that is not wanted still stays if it has no
    /// owner, or if its owner is one of `spared`.
    fn new(
        node: &Node,
        table: Table<'static>,
        wanted: Contents,
        spared: &HashSet<Tag>,
    ) -> Result<Plan> {
        let sets_before = tables::sets_in(node, table)?;
        let mut sets_after: BTreeSet<Set> = wanted.sets.keys().copied().collect();
        let mut to_delete = BTreeMap::new();
        let mut to_add = wanted;
        for &set in &sets_before {
            let mut unwanted = Vec::new();
            let mut keeps_an_element = false;
            for (key, element) in tables::elements_in(node, table, set)? {
                let is_wanted = to_add.get(set, &key) == Some(&element);
                let is_spared = Owner::of(&element).is_none_or(|owner| spared.contains(&owner.tag));
                if is_wanted || is_spared {
                    keeps_an_element = true;
                    to_add.remove(set, &key);
                } else {
                    unwanted.push(element);
                }
            }
            // Any other set is deleted whole.
            if keeps_an_element || to_add.has_set(set) || !set.is_per_network() {
                sets_after.insert(set);
                to_delete.insert(set, unwanted);
            }
        }
        Ok(Plan {
            table,
            sets_before,
            sets_after,
            to_delete,
            to_add,
        })
    }

    fn add_to(self, node: &Node, batch: &mut Batch) -> Result<()> {
        if self.needs_new_layout(node)? {
            self.replace_layout(node, batch)?;
        }
        for (set, elements) in &self.to_delete {
            batch.delete_elements(self.table, &set.name(), elements);
        }
        for (set, elements) in self.to_add.sets {
            let elements: Vec<Element> = elements.into_values().collect();
            batch.ensure_elements(self.table, &set.name(), &elements);
        }
        Ok(())
    }

    fn needs_new_layout(&self, node: &Node) -> Result<bool> {
        if self.sets_after != self.sets_before {
            return Ok(true);
        }
        if self.sets_after.is_empty() {
            return Ok(false);
        }
        let is_whole = tables::has_layout(node, self.table, &self.sets_after)?;
        Ok(!is_whole || guard::is_outdated(node, self.table)?)
    }

    /// Deletes and makes sets, and writes all the rules anew. The sets that stay keep their
    /// elements.
    fn replace_layout(&self, node: &Node, batch: &mut Batch) -> Result<()> {
        let table = self.table;
        batch.add_table(table);
        if !self.sets_before.is_empty() || node.nft()?.has_table(table)? {
            batch.flush_rules(table);
        }
        for set in self.sets_before.difference(&self.sets_after) {
            batch.delete_set(table, &set.name());
        }
        for set in self.sets_after.difference(&self.sets_before) {
            let types = set.types(table.family);
            batch.add_set(table, &set.name(), &types.key, &types.value);
        }
        let layout = Layout::of(table.family, &self.sets_after);
        for chain in layout.chains() {
            batch.add_chain(table, chain.name(), chain.hook());
        }
        for placed in &layout.rules {
            batch.add_rule(table, placed.chain.name(), &placed.rule, &placed.comment);
        }
        Ok(())
    }
}
