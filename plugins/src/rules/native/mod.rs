//! The default backend: our own nftables tables, over netlink. A pod is a few set elements.
//!
//! An ordinary call adds or deletes its own elements. Anything else (a first use, a flushed table, a key in
//! dispute) goes to [`converge`], which makes a table agree with all the records in one transaction.

mod elements;
mod layout;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cleat_cni::{Error, Result};
use cleat_net::nft::{Batch, Element, Table, TableFamily};
use cleat_net::rtnl::Link;
use cleat_net::{Errno, Family, Tolerate};

use elements::{Contents, owner};
pub(super) use layout::{DNAT_PRIORITY, SNAT_PRIORITY, loopback, multicast};
use layout::{Layout, Set};

use super::{Backend, Parts, conditional};
use crate::Node;
use crate::attachment::{Record, Tag, life};
use crate::node::Mark;

const NAME: &str = "cleat";
const IPV4: Table = Table {
    family: TableFamily::Ip(Family::V4),
    name: NAME,
};
/// Each has the bit of its index in [`Mark::RulesUsed`].
const TABLES: [Table; 3] = [
    IPV4,
    Table {
        family: TableFamily::Ip(Family::V6),
        name: NAME,
    },
    Table {
        family: TableFamily::Bridge,
        name: NAME,
    },
];
/// Host ports have been used, so `route_localnet` may be on and the guard must stay.
const GUARD_USED: u64 = 1 << 3;

/// Our lock does not stop another tool from flushing a table between our reading and our writing.
const ATTEMPTS: usize = 3;

fn bit(table: Table) -> u64 {
    TABLES
        .iter()
        .position(|known| known.family == table.family)
        .map_or(0, |index| 1 << index)
}

fn sets(node: &Node, table: Table) -> Result<BTreeSet<Set>> {
    Ok(node
        .nft()?
        .sets(table)?
        .iter()
        .filter_map(|name| Set::parse(name))
        .collect())
}

/// Whether the table has exactly the rules that `sets` call for.
fn has_layout(node: &Node, table: Table, sets: &BTreeSet<Set>) -> Result<bool> {
    let listed: BTreeSet<_> = node
        .nft()?
        .rules(table, None)?
        .into_iter()
        .map(|rule| (rule.chain, rule.comment))
        .collect();
    let expected = Layout::of(table.family, sets)
        .0
        .into_iter()
        .map(|(chain, _, comment)| (chain.name().to_owned(), comment));
    Ok(!listed.is_empty() && listed == expected.collect())
}

/// Whether a table that was in use has lost its rules.
pub fn is_damaged(node: &Node) -> Result<bool> {
    damaged_besides(node, 0)
}

fn damaged_besides(node: &Node, checked: u64) -> Result<bool> {
    let used = node.hints()?.get(Mark::RulesUsed)? & !checked;
    for table in TABLES.into_iter().filter(|table| used & bit(*table) != 0) {
        if !has_layout(node, table, &sets(node, table)?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Adds the elements of a saved record. With `shared`, another attachment of its container has some of its
/// ports. Returns false if the kernel cannot hold them.
pub(super) fn add(node: &Node, record: &Record, shared: bool) -> Result<bool> {
    let (used, mut batch, mut checked, mut ready) = (
        node.hints()?.get(Mark::RulesUsed)?,
        Batch::default(),
        0,
        !shared,
    );
    for table in TABLES {
        let contents = Contents::of(table.family, [record]);
        if contents.0.is_empty() {
            continue;
        }
        checked |= bit(table);
        let present = if ready && used & bit(table) != 0 {
            sets(node, table)?
        } else {
            BTreeSet::new()
        };
        ready = contents.0.keys().all(|set| present.contains(set))
            && has_layout(node, table, &present)?;
        for (set, elements) in contents.0 {
            let elements: Vec<Element> = elements.into_values().collect();
            batch.add_elements(
                table,
                &set.name(),
                &elements,
                !Set::ISOLATION.contains(&set),
            );
        }
    }
    if checked == 0 {
        if is_damaged(node)? {
            node.in_passing(converge_all(node));
        }
        return Ok(true);
    }
    let in_dispute = [Errno::EEXIST, Errno::EBUSY, Errno::ENOENT];
    if ready
        && !damaged_besides(node, checked)?
        && node.nft()?.commit(&batch).tolerate(&in_dispute)?.is_some()
    {
        return Ok(true);
    }
    let mut absent = None;
    for _ in 0..ATTEMPTS {
        if !converge(node, None)? {
            return Ok(false);
        }
        absent = missing(node, record)?;
        if absent.is_none() {
            break;
        }
    }
    // The pod's namespace went during the call, or a live pod whose record was lost has the key.
    let problem = |rule| {
        format!("{rule} cannot be made: another pod has it, or this one is gone; see `cleat ls`")
    };
    absent.map_or(Ok(true), |rule| Err(Error::conflict(problem(rule))))
}

/// Removes the elements of `going`. Where another attachment of its container wants them, that one takes over.
pub(super) fn remove(node: &Node, going: &Record, staying: &Record) -> Result<()> {
    let shares_ports = |sibling: &Record| {
        sibling
            .ports
            .as_ref()
            .zip(going.ports.as_ref())
            .is_some_and(|(a, b)| a.overlap(b).is_some())
    };
    if going.ports.is_some()
        && Record::siblings(node, &going.owner)?
            .iter()
            .any(shares_ports)
    {
        return converge(node, Some(staying)).map(drop);
    }
    let (tag, last, mut batch) = (
        going.tag(),
        is_last_isolated(node, going)?,
        Batch::default(),
    );
    for table in TABLES {
        for (set, elements) in Contents::of(table.family, [going]).0 {
            let (name, mut own) = (set.name(), Vec::new());
            for key in elements.keys() {
                // The kernel deletes by key, whoever has it by now.
                own.extend(node.nft()?.element(table, &name, key)?.filter(|found| {
                    belongs_to(found, &tag) || (last && Set::ISOLATION.contains(&set))
                }));
            }
            batch.delete_elements(table, &name, &own);
        }
    }
    commit_deletions(node, &batch)
}

/// Whether no other pod can rely on the isolation of the record's bridge. One without a record might.
fn is_last_isolated(node: &Node, going: &Record) -> Result<bool> {
    let bridge_of = |record: &Record| {
        record
            .isolation_in(Backend::Nftables)
            .map(|isolation| isolation.bridge.clone())
    };
    let Some(bridge) = bridge_of(going) else {
        return Ok(false);
    };
    let (rtnl, records) = (node.rtnl()?, Record::all(node)?);
    let ports = rtnl
        .link(&bridge)?
        .map(|bridge| rtnl.ports(&bridge))
        .transpose()?
        .unwrap_or_default();
    let recorded = |port: &Link| {
        records
            .iter()
            .any(|record| record.nsid.is_some() && record.nsid == port.peer_nsid)
    };
    let relies = |record: &Record| {
        record.owner != going.owner && bridge_of(record).as_ref() == Some(&bridge)
    };
    Ok(ports.iter().all(recorded) && !records.iter().any(relies))
}

fn belongs_to(element: &Element, tag: &Tag) -> bool {
    owner(element).is_some_and(|(owner, _)| owner == *tag)
}

fn commit_deletions(node: &Node, batch: &Batch) -> Result<()> {
    // Under our lock, only a flush of the whole table can have taken an element first.
    Ok(if batch.is_empty() {
        Ok(None)
    } else {
        node.nft()?.commit(batch).tolerate(&[Errno::ENOENT])
    }
    .map(drop)?)
}

/// Removes an attachment's elements by their comments. Returns whether there were any.
pub(super) fn remove_tagged(node: &Node, tag: &Tag, parts: Parts) -> Result<bool> {
    let mut batch = Batch::default();
    for table in TABLES {
        let of_ports = |set: &Set| Set::PORTS.contains(set) || matches!(set, Set::Marked { .. });
        for set in sets(node, table)?.into_iter().filter(|set| {
            if of_ports(set) {
                parts.ports
            } else {
                parts.wire
            }
        }) {
            let own: Vec<Element> = listed(node, table, set)?
                .into_values()
                .filter(|element| belongs_to(element, tag))
                .collect();
            batch.delete_elements(table, &set.name(), &own);
        }
    }
    commit_deletions(node, &batch).map(|()| !batch.is_empty())
}

/// By key, since a dump can repeat an element while the kernel resizes the set.
fn listed(node: &Node, table: Table, set: Set) -> Result<BTreeMap<Vec<u8>, Element>> {
    Ok(node
        .nft()?
        .elements(table, &set.name())?
        .into_iter()
        .map(|element| (element.key.clone(), element))
        .collect())
}

/// Names one of the record's elements that the kernel lacks.
pub(super) fn missing(node: &Node, record: &Record) -> Result<Option<String>> {
    let mut container = if record.ports.is_some() {
        Record::siblings(node, &record.owner)?
    } else {
        Vec::new()
    };
    container.retain(|sibling| !life::of_record(node, sibling).is_dead());
    container.push(record.clone());
    container.sort_by_key(Record::turn);
    for table in TABLES
        .into_iter()
        .filter(|table| !Contents::of(table.family, [record]).0.is_empty())
    {
        let present = sets(node, table)?;
        if !has_layout(node, table, &present)? {
            return Ok(Some(format!("a rule of the nftables table `{table}`")));
        }
        let tag = record.tag();
        for (set, elements) in Contents::of(table.family, &container).0 {
            let name = set.name();
            for element in elements
                .values()
                .filter(|element| owner(element).is_none_or(|(owner, _)| owner == tag))
            {
                if node
                    .nft()?
                    .element(table, &name, &element.key)?
                    .is_none_or(|found| found.value != element.value)
                {
                    return Ok(Some(format!(
                        "{} in the nftables table `{table}`",
                        describe(set, element)
                    )));
                }
            }
        }
    }
    Ok(None)
}

fn describe(set: Set, element: &Element) -> String {
    match (set, &element.key[..]) {
        (Set::Ports { .. } | Set::Marked { .. }, [.., high, low, _, _]) => {
            format!(
                "the rule for host port {}",
                u16::from_be_bytes([*high, *low])
            )
        }
        (Set::Masquerade(_), _) => "the pod's masquerade rule".into(),
        _ => format!("the pod's element of the set {}", set.name()),
    }
}

/// The attachments that have elements but no record, and whether each is provably dead.
pub fn orphans(node: &Node) -> Result<BTreeMap<Tag, bool>> {
    let (mut orphans, recorded) = (
        BTreeMap::new(),
        Record::tags(node)?.into_iter().collect::<HashSet<_>>(),
    );
    for table in TABLES {
        for set in sets(node, table)? {
            for (tag, nsid) in listed(node, table, set)?
                .values()
                .filter_map(owner)
                .filter(|(tag, _)| !recorded.contains(tag))
            {
                orphans
                    .entry(tag.clone())
                    .or_insert_with(|| life::of_tag(node, &tag, nsid, false).is_dead());
            }
        }
    }
    Ok(orphans)
}

pub(super) fn converge_all(node: &Node) -> Result<()> {
    converge(node, None).map(drop)
}

/// Makes the tables agree with the live records, of which `replacement` stands in for its owner's. Elements
/// of a live pod that has lost its record stay. Returns false if the kernel cannot hold the rules.
fn converge(node: &Node, replacement: Option<&Record>) -> Result<bool> {
    (0..ATTEMPTS).try_fold(false, |done, _| {
        Ok(done || try_to_converge(node, replacement)?)
    })
}

fn try_to_converge(node: &Node, replacement: Option<&Record>) -> Result<bool> {
    let mut records = super::living(node)?;
    records
        .retain(|record| replacement.is_none_or(|replacement| replacement.owner != record.owner));
    records.extend(replacement.cloned());
    let (before, mut batch) = (node.hints()?.get(Mark::RulesUsed)?, Batch::default());
    let strays: HashSet<Tag> = orphans(node)?
        .into_iter()
        .filter(|(_, dead)| !dead)
        .map(|(tag, _)| tag)
        .collect();
    let (mut used, damaged) = (before, is_damaged(node)?);
    for table in TABLES {
        let mut wanted = Contents::of(table.family, &records);
        if table.family == IPV4.family
            && (before & GUARD_USED != 0 || wanted.0.contains_key(&Set::Hairpin))
        {
            wanted.require(&Set::PORTS);
            used |= GUARD_USED;
        }
        used = if plan(node, table, wanted, &strays, &mut batch)? {
            used | bit(table)
        } else {
            used & !bit(table)
        };
    }
    let unsupported = [
        Errno::EOPNOTSUPP,
        Errno::ENOENT,
        Errno::EAFNOSUPPORT,
        Errno::EINVAL,
    ];
    if !batch.is_empty() && node.nft()?.commit(&batch).tolerate(&unsupported)?.is_none() {
        return Ok(false);
    }
    node.hints()?.set(Mark::RulesUsed, used)?;
    if damaged {
        node.repaired(
            "restored the nftables rules of all live pods, which another tool had flushed".into(),
        );
    }
    records
        .iter()
        .try_for_each(|record| conditional::add(node, record))
        .map(|()| true)
}

/// Adds to `batch` what makes the table hold `wanted`. Returns whether the table then has any set.
fn plan(
    node: &Node,
    table: Table,
    mut wanted: Contents,
    strays: &HashSet<Tag>,
    batch: &mut Batch,
) -> Result<bool> {
    let present = sets(node, table)?;
    let mut all: BTreeSet<Set> = present.iter().chain(wanted.0.keys()).copied().collect();
    let (mut unwanted, mut unused) = (Vec::new(), Vec::new());
    for set in &present {
        let (mut gone, mut kept) = (Vec::new(), false);
        for (key, element) in listed(node, table, *set)? {
            let elements = wanted.0.get_mut(set);
            if elements.as_ref().and_then(|elements| elements.get(&key)) == Some(&element)
                || owner(&element).is_none_or(|(tag, _)| strays.contains(&tag))
            {
                kept = true;
                elements.map(|elements| elements.remove(&key));
            } else {
                gone.push(element);
            }
        }
        if set.is_per_network() && !kept && !wanted.0.contains_key(set) {
            all.remove(set);
            unused.push(set);
        } else {
            unwanted.push((set, gone));
        }
    }
    let relay = (all != present || !has_layout(node, table, &all)?)
        && !(all.is_empty() && present.is_empty());
    if relay {
        batch.add_table(table);
        if !present.is_empty() || node.nft()?.has_table(table)? {
            batch.flush_rules(table);
        }
        unused
            .iter()
            .for_each(|set| batch.delete_set(table, &set.name()));
        for set in all.difference(&present) {
            let (key, value) = set.types(table.family);
            batch.add_set(table, &set.name(), &key, &value);
        }
        let layout = Layout::of(table.family, &all).0;
        let chains: BTreeSet<_> = layout.iter().map(|(chain, ..)| *chain).collect();
        chains
            .iter()
            .for_each(|chain| batch.add_chain(table, chain.name(), chain.hook()));
        layout
            .iter()
            .for_each(|(chain, rule, comment)| batch.add_rule(table, chain.name(), rule, comment));
    }
    unwanted
        .iter()
        .for_each(|(set, elements)| batch.delete_elements(table, &set.name(), elements));
    for (set, elements) in wanted.0 {
        batch.add_elements(
            table,
            &set.name(),
            &elements.into_values().collect::<Vec<_>>(),
            false,
        );
    }
    Ok(!all.is_empty())
}

/// Deletes our tables whole.
pub fn remove_tables(node: &Node) -> Result<()> {
    let mut batch = Batch::default();
    for table in TABLES {
        if node.nft()?.has_table(table)? {
            batch.delete_table(table);
        }
    }
    commit_deletions(node, &batch)?;
    node.hints()?.set(Mark::RulesUsed, 0)
}
