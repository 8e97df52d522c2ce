//! Our three tables: which of them are in use, and what the kernel has in them.

use std::collections::{BTreeMap, BTreeSet};

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::nft::{Element, Table, TableFamily};

use super::elements::Contents;
use super::layout::{Chain, EARLIER_GUARD, Layout};
use super::sets::Set;
use crate::node::{Hint, Node};
use crate::record::Record;

const NAME: &str = "cleat";
pub const IPV4: Table = Table {
    family: TableFamily::Ip(Family::V4),
    name: NAME,
};
const IPV6: Table = Table {
    family: TableFamily::Ip(Family::V6),
    name: NAME,
};
const BRIDGE: Table = Table {
    family: TableFamily::Bridge,
    name: NAME,
};
/// The order here is part of the hints' format.
pub const TABLES: [Table; 3] = [IPV4, IPV6, BRIDGE];

pub fn of_family(family: Family) -> Table<'static> {
    family.pick(IPV4, IPV6)
}

/// What has been used in this boot: one bit for each of [`TABLES`], and then one for the guard.
#[derive(Clone, Copy, Default)]
pub struct Usage(u64);

impl Usage {
    const GUARD: u64 = 1 << 3;

    pub fn load(node: &Node) -> Result<Usage> {
        Ok(Usage(node.hints()?.get(Hint::RulesUsed)?))
    }

    pub fn save(self, node: &Node) -> Result<()> {
        node.hints()?.set(Hint::RulesUsed, self.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn has(self, table: Table) -> bool {
        self.0 & Usage::bit(table) != 0
    }

    pub fn insert(&mut self, table: Table) {
        self.0 |= Usage::bit(table);
    }

    pub fn remove(&mut self, table: Table) {
        self.0 &= !Usage::bit(table);
    }

    /// Once host ports have been used, `route_localnet` may be on. The rules that guard the node's
    /// loopback addresses must then stay.
    pub fn has_guard(self) -> bool {
        self.0 & Usage::GUARD != 0
    }

    pub fn insert_guard(&mut self) {
        self.0 |= Usage::GUARD;
    }

    fn bit(table: Table) -> u64 {
        match TABLES.iter().position(|ours| ours.family == table.family) {
            Some(index) => 1 << index,
            None => 0,
        }
    }
}

/// Counts as used each table that the kernel has, or that one of `records` calls for.
pub fn rebuild_usage(node: &Node, records: &[Record]) -> Result<()> {
    let mut usage = Usage::load(node)?;
    for table in TABLES {
        let mut sets = sets_in(node, table)?;
        sets.extend(Contents::of_records(table.family, records).sets.keys());
        if !sets.is_empty() {
            usage.insert(table);
        }
        if table.family == IPV4.family && sets.contains(&Set::Hairpin) {
            usage.insert_guard();
        }
    }
    usage.save(node)
}

/// Counts the guard as used, so that its loss is noticed.
pub fn note_guard(node: &Node) -> Result<()> {
    let mut usage = Usage::load(node)?;
    usage.insert(IPV4);
    usage.insert_guard();
    usage.save(node)
}

/// Whether the guard has been in our table in this boot.
pub fn has_had_guard(node: &Node) -> Result<bool> {
    Ok(Usage::load(node)?.has_guard())
}

pub fn has_ip_table(node: &Node) -> Result<bool> {
    Ok(node.nft()?.has_table(IPV4)? || node.nft()?.has_table(IPV6)?)
}

/// The sets of ours that the table has.
pub fn sets_in(node: &Node, table: Table) -> Result<BTreeSet<Set>> {
    let names = node.nft()?.sets(table)?;
    Ok(names.iter().filter_map(|name| Set::parse(name)).collect())
}

/// A set's elements by key. A dump can repeat an element while the kernel resizes the set.
pub fn elements_in(node: &Node, table: Table, set: Set) -> Result<BTreeMap<Vec<u8>, Element>> {
    let mut by_key = BTreeMap::new();
    for element in node.nft()?.elements(table, &set.name())? {
        by_key.insert(element.key.clone(), element);
    }
    Ok(by_key)
}

/// How a table's rules compare with those that its sets call for.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    Current,
    /// They are whole, as an earlier release wrote them. Its pods work, and the table gets today's
    /// rules when it is next converged.
    Outdated,
    /// Some are missing, or there are too many. Loading a saved ruleset without a flush doubles them.
    Damaged,
}

pub fn compare_rules(node: &Node, table: Table, sets: &BTreeSet<Set>) -> Result<Rules> {
    let mut present = Vec::new();
    for rule in node.nft()?.rules(table, None)? {
        present.push((rule.chain, rule.comment));
    }
    let mut expected = Vec::new();
    for rule in Layout::of(table.family, sets).rules {
        expected.push((rule.chain.name().to_owned(), rule.comment));
    }
    present.sort_unstable();
    expected.sort_unstable();
    if present.is_empty() {
        return Ok(Rules::Damaged);
    }
    if present == expected {
        return Ok(Rules::Current);
    }
    present.retain(|(_, comment)| !EARLIER_GUARD.contains(&comment.as_str()));
    expected.retain(|(chain, _)| chain != Chain::Invalid.name());
    if present == expected {
        return Ok(Rules::Outdated);
    }
    Ok(Rules::Damaged)
}

/// Whether the table has the rules that `sets` call for, of this release or an earlier one.
pub fn has_layout(node: &Node, table: Table, sets: &BTreeSet<Set>) -> Result<bool> {
    Ok(compare_rules(node, table, sets)? != Rules::Damaged)
}

/// Whether a table that was in use has lost its rules.
pub fn is_damaged(node: &Node) -> Result<bool> {
    let usage = Usage::load(node)?;
    for table in TABLES {
        if usage.has(table) && !has_layout(node, table, &sets_in(node, table)?)? {
            return Ok(true);
        }
    }
    Ok(false)
}
