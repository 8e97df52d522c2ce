//! Host ports that have conditions in the `nft` program's syntax, which only that program can read.
//!
//! Each such attachment has a table of its own, so that one network's conditions never touch
//! another's ports.

use std::collections::HashSet;

use cleat_cni::{Cidr, Result};
use cleat_net::Family;
use cleat_net::nft::{Batch, Table, TableFamily};

use super::elements::Owner;
use super::generation;
use super::layout::{DNAT_PRIORITY, SNAT_PRIORITY};
use crate::node::{Backend, Node};
use crate::record::{Ports, Record, Tag};
use crate::rules::host_port::HostPort;
use crate::rules::nft_script::{self, ENTRANCES, HOST_PORTS, Script};
use crate::rules::special_ranges::loopback;

/// The name of an attachment's table is this, and then its tag.
const PREFIX: &str = "cleat-";
/// A port's order raises its table's priority by at most this much.
const HIGHEST_ORDER: u32 = 80;

/// The table for the host ports that lead to one of a pod's addresses.
struct OwnTable<'a> {
    name: String,
    /// The comment of its last rule, which names the owner as an element's does.
    comment: String,
    family: Family,
    ports: &'a Ports,
    target: Cidr,
}

/// Writes each of the record's tables anew, unless it is whole. Returns how many it wrote.
pub fn add(node: &Node, record: &Record) -> Result<u32> {
    let mut written = 0;
    for own in OwnTable::all_of(record) {
        if !own.is_whole(node)? {
            let key = own.family.pick("conditionsV4", "conditionsV6");
            generation::own_change(node, || own.script().run(node, key))?;
            written += 1;
        }
    }
    Ok(written)
}

/// The family and the owner of each such table that the kernel has.
pub fn all(node: &Node) -> Result<Vec<(Family, Tag)>> {
    let mut found = Vec::new();
    for family in Family::BOTH {
        for name in node.nft()?.tables(family)? {
            if let Some(tag) = name.strip_prefix(PREFIX).and_then(Tag::parse) {
                found.push((family, tag));
            }
        }
    }
    Ok(found)
}

pub fn is_called_for(record: &Record, family: Family) -> bool {
    let tables = OwnTable::all_of(record);
    tables.iter().any(|own| own.family == family)
}

/// The owner that a table names, and its host ports.
pub fn read(node: &Node, family: Family, tag: Tag) -> Result<(Owner, Vec<HostPort>)> {
    let table = Table {
        family: TableFamily::Ip(family),
        name: &table_name(&tag),
    };
    let rules = node.nft()?.rules(table, Some(HOST_PORTS))?;
    let named = rules.iter().find_map(|rule| Owner::parse(&rule.comment));
    let owner = named.unwrap_or(Owner {
        tag,
        nsid: None,
        stamp: None,
    });
    Ok((
        owner,
        rules.iter().filter_map(HostPort::from_nftables).collect(),
    ))
}

pub fn delete(batch: &mut Batch, family: Family, tag: &Tag) {
    batch.delete_table(Table {
        family: TableFamily::Ip(family),
        name: &table_name(tag),
    });
}

/// Returns whether the attachment had a table.
pub fn remove(node: &Node, tag: &Tag) -> Result<bool> {
    let name = table_name(tag);
    let mut batch = Batch::default();
    for family in Family::BOTH {
        let table = Table {
            family: TableFamily::Ip(family),
            name: &name,
        };
        if node.nft()?.has_table(table)? {
            batch.delete_table(table);
        }
    }
    if batch.is_empty() {
        return Ok(false);
    }
    generation::commit_deletions(node, &batch)?;
    Ok(true)
}

/// Names a table of the record's that has lost rules.
pub fn missing(node: &Node, record: &Record) -> Result<Option<String>> {
    for own in OwnTable::all_of(record) {
        if !own.is_whole(node)? {
            let rule = format!("a host port rule of the nftables table `{}`", own.table());
            return Ok(Some(rule));
        }
    }
    Ok(None)
}

fn table_name(tag: &Tag) -> String {
    format!("{PREFIX}{tag}")
}

impl OwnTable<'_> {
    /// One for each family in which the record's ports have conditions.
    fn all_of(record: &Record) -> Vec<OwnTable<'_>> {
        let mut tables = Vec::new();
        let Some(ports) = record.ports_in(Backend::Nftables) else {
            return tables;
        };
        for &target in &ports.targets {
            let family = Family::of(target.ip());
            if !ports.conditions(family).is_empty() {
                tables.push(OwnTable {
                    name: table_name(&record.tag()),
                    comment: Owner::comment_for(record),
                    family,
                    ports,
                    target,
                });
            }
        }
        tables
    }

    fn table(&self) -> Table<'_> {
        Table {
            family: TableFamily::Ip(self.family),
            name: &self.name,
        }
    }

    /// Whether each entrance has its one rule, and the chain of host ports has these very ports.
    fn is_whole(&self, node: &Node) -> Result<bool> {
        let rules = node.nft()?.rules(self.table(), None)?;
        let count = |chain: &str| rules.iter().filter(|rule| rule.chain == chain).count();
        if ENTRANCES.into_iter().any(|chain| count(chain) != 1) || count(HOST_PORTS) == 0 {
            return Ok(false);
        }
        // An older copy may be that of an earlier pod of the same names, with other conditions.
        let named = rules.iter().find_map(|rule| Owner::parse(&rule.comment));
        if let Some(named) = named
            && let Some(owner) = Owner::parse(&self.comment)
            && owner.nsid.is_some()
            && named.nsid != owner.nsid
        {
            return Ok(false);
        }
        let in_chain = rules.iter().filter(|rule| rule.chain == HOST_PORTS);
        let present: HashSet<HostPort> = in_chain.filter_map(HostPort::from_nftables).collect();
        let target = self.target.ip();
        let wanted = self.ports.leading_to(self.target);
        Ok(present == wanted.map(|mapping| HostPort { mapping, target }).collect())
    }

    fn script(&self) -> Script {
        let table = self.table();
        let mut script = Script::default();
        // Adding the table first lets the deletion succeed, whether or not the table existed.
        script.add_table(table);
        script.delete_table(table);
        script.add_table(table);
        script.add_chain(table, HOST_PORTS);
        self.add_entrances(&mut script);
        self.add_host_ports(&mut script);
        self.add_masquerade(&mut script);
        script
    }

    fn add_entrances(&self, script: &mut Script) {
        let ip = nft_script::header(self.family);
        let entrance = nft_script::entrance_rule(self.ports, self.family);
        // These run after our shared table, and in the order of the container's attachments.
        let priority = DNAT_PRIORITY + 1 + self.ports.order.min(HIGHEST_ORDER) as i32;
        for hook in ENTRANCES {
            // Only the node itself, and only over IPv4, reaches a host port on a loopback address.
            let restriction = if hook == "output" && self.family == Family::V4 {
                String::new()
            } else {
                format!("{ip} daddr != {}", loopback(self.family))
            };
            let rule = match self.ports.callers(self.family) {
                Some(ranges) if hook == "prerouting" && ranges.is_empty() => "return".into(),
                Some(ranges) if hook == "prerouting" => {
                    let ranges = nft_script::set_of(&ranges);
                    format!("{ip} saddr {ranges} {restriction} {entrance}")
                }
                _ => format!("{restriction} {entrance}"),
            };
            script.add_nat_chain(self.table(), hook, hook, priority);
            script.add_rule(self.table(), hook, &rule);
        }
    }

    fn add_host_ports(&self, script: &mut Script) {
        let table = self.table();
        let ip = nft_script::header(self.family);
        let set_mark = format!("meta mark set meta mark | {:#x}", self.ports.mark());
        let masqueraded = match self.ports.masqueraded_callers(self.target) {
            Some(callers) => vec![callers, loopback(self.family)],
            None => Vec::new(),
        };
        for mapping in self.ports.leading_to(self.target) {
            let port = nft_script::port_match(&mapping);
            for callers in &masqueraded {
                let rule = format!("{port} {ip} saddr {callers} {set_mark}");
                script.add_rule(table, HOST_PORTS, &rule);
            }
            let rule = nft_script::dnat_rule(&mapping, self.target);
            script.add_rule(table, HOST_PORTS, &rule);
        }
        // With this rule the chain counts as whole even if no port is published in this family.
        script.add_rule(
            table,
            HOST_PORTS,
            &format!("return comment \"{}\"", self.comment),
        );
    }

    fn add_masquerade(&self, script: &mut Script) {
        let ip = nft_script::header(self.family);
        let pod = self.target.ip();
        let mark = self.ports.mark();
        let rule = format!("{ip} daddr {pod} meta mark & {mark:#x} == {mark:#x} masquerade");
        script.add_nat_chain(self.table(), "postrouting", "postrouting", SNAT_PRIORITY);
        script.add_rule(self.table(), "postrouting", &rule);
    }
}
