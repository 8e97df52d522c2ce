//! Making the tables agree with all the records, in one transaction.

use std::collections::{BTreeMap, BTreeSet};

use cleat_cni::{Errors, Result};
use cleat_net::nft::{Batch, Element, Table};
use cleat_net::{Errno, Tolerate};

use super::conditional;
use super::elements::{Contents, Owner};
use super::generation::{self, Generation};
use super::guard;
use super::layout::Layout;
use super::pods::Pods;
use super::sets::Set;
use super::tables::{self, IPV4, Rules, TABLES, Usage};
use crate::node::Node;
use crate::record::{Parts, Record};
use crate::rules::backend::Support;
use crate::rules::{iptables, shared_addresses};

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

/// What came of converging.
#[derive(Clone, Copy, PartialEq)]
pub enum Converged {
    /// The kernel lacks a feature, and nothing has changed.
    Unsupported,
    /// The caller's record has got every element that it calls for.
    WithAllOwn,
    /// It may lack some: two pods want one key, or its own pod is gone.
    InDoubt,
}

/// Makes the tables agree with the records of the live pods, if the kernel supports their rules.
/// The rules of a live pod that has lost its record stay. The caller holds the rules lock.
pub fn converge(node: &Node) -> Result<Support> {
    Ok(match attempt(node, None)? {
        Converged::Unsupported => Support::Unsupported,
        Converged::WithAllOwn | Converged::InDoubt => Support::Supported,
    })
}

/// Like [`converge`], for a call that is changing the rules of `own`, which stands in for its
/// owner's saved record. What differs for its container is the call's own work, and no repair.
pub fn converge_with(node: &Node, own: &Record) -> Result<Converged> {
    attempt(node, Some(own))
}

fn attempt(node: &Node, own: Option<&Record>) -> Result<Converged> {
    // A flush or a reload takes iptables along. A call that has rules there sees to that itself.
    let uses_iptables = own.is_some_and(|own| iptables::assigned_parts(own) != Parts::NONE);
    if !uses_iptables && Generation::if_trusted(node)?.is_none() {
        node.warn_on_error(iptables::restore_nat(node));
    }
    for _ in 0..ATTEMPTS {
        let converged = try_to_converge(node, own)?;
        if converged != Converged::Unsupported {
            return Ok(converged);
        }
    }
    Ok(Converged::Unsupported)
}

fn try_to_converge(node: &Node, own: Option<&Record>) -> Result<Converged> {
    let mut generation = Generation::now(node)?;
    let mut usage = Usage::load(node)?;
    let had_tables = generation::have_tables_been_used(node)?;
    let pods = Pods::find(node, own)?;
    shared_addresses::note_twins(node, &pods.living)?;
    let mut is_repair = tables::is_damaged(node)?;
    let mut has_all_own = own.is_some_and(|own| pods.living.iter().any(|it| it.owner == own.owner));

    let mut batch = Batch::default();
    for table in TABLES {
        let mut wanted = Contents::of_records(table.family, &pods.living);
        // Every record with host ports calls for the hairpin set.
        let has_host_ports = wanted.has_set(Set::Hairpin);
        if table.family == IPV4.family && (has_host_ports || usage.has_guard()) {
            // The table stays in use, so that a flush is noticed and the guard restored.
            wanted.require(&Set::PORTS);
            usage.insert_guard();
        }
        if table.family == IPV4.family {
            guard::require(node, &mut wanted, &pods.living)?;
        }
        let plan = Plan::new(node, table, wanted, &pods)?;
        if plan.sets_after.is_empty() {
            usage.remove(table);
        } else {
            usage.insert(table);
        }
        is_repair |= plan.is_repair(&pods);
        has_all_own &= !plan.to_add.has_rivals;
        plan.add_to(node, &mut batch)?;
    }
    for (family, tag) in conditional::all(node)? {
        if !pods.keep_own_table(family, &tag) {
            conditional::delete(&mut batch, family, &tag);
            is_repair |= !pods.is_recorded(&tag);
        }
    }
    if !batch.is_empty() {
        if node.nft()?.commit(&batch).tolerate(&UNSUPPORTED)?.is_none() {
            return Ok(Converged::Unsupported);
        }
        generation = generation.after(1);
    }
    usage.save(node)?;

    let mut errors = Errors::default();
    for record in &pods.living {
        if let Some(written) = errors.note(conditional::add(node, record)) {
            generation = generation.after(written);
            is_repair |= written > 0 && !pods.is_own(&record.tag());
        }
    }
    if is_repair {
        node.report_repair(
            "restored the nftables rules of all live pods, which another tool had flushed or \
             replaced"
                .into(),
        );
    }
    match errors.finish() {
        Ok(()) if had_tables || !usage.is_empty() => node.warn_on_error(
            pods.note_as_owners(node)
                .and_then(|()| generation.trust(node)),
        ),
        Ok(()) => None,
        // One pod's conditions must not fail another's call. An ADD writes its own table again.
        failed if own.is_some() => node.warn_on_error(failed),
        Err(error) => return Err(error),
    };
    // Another tool may have had a transaction in between.
    if has_all_own && generation == Generation::now(node)? {
        return Ok(Converged::WithAllOwn);
    }
    Ok(Converged::InDoubt)
}

/// An element that an earlier release wrote has no stamp, and is as good.
fn is_same(wanted: &Element, found: &Element) -> bool {
    let named = |element| Owner::of(element).map(|owner| (owner.tag, owner.nsid));
    wanted.value == found.value && named(wanted) == named(found)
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
    /// Compares the table with `wanted`.
    fn new(node: &Node, table: Table<'static>, wanted: Contents, pods: &Pods) -> Result<Plan> {
        let sets_before = tables::sets_in(node, table)?;
        let mut sets_after: BTreeSet<Set> = wanted.sets.keys().copied().collect();
        let mut to_delete = BTreeMap::new();
        let mut to_add = wanted;
        for &set in &sets_before {
            let mut unwanted = Vec::new();
            let mut keeps_an_element = false;
            for (key, element) in tables::elements_in(node, table, set)? {
                let wanted = to_add.get(set, &key);
                let is_wanted = wanted.is_some_and(|wanted| is_same(wanted, &element));
                if is_wanted || pods.spare(node, set, &element)? {
                    keeps_an_element = true;
                    to_add.has_rivals |= wanted.is_some() && !is_wanted;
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

    /// Whether it brings back another pod's element, or removes one of a pod that is unknown.
    fn is_repair(&self, pods: &Pods) -> bool {
        let added = self.to_add.sets.values().flat_map(BTreeMap::values);
        let deleted = self.to_delete.values().flatten();
        added
            .filter_map(Owner::of)
            .any(|owner| !pods.is_own(&owner.tag))
            || deleted
                .filter_map(Owner::of)
                .any(|owner| !pods.is_recorded(&owner.tag))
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
        Ok(tables::compare_rules(node, self.table, &self.sets_after)? != Rules::Current)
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
