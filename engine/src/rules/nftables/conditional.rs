//! Host ports that have conditions in the `nft` program's syntax, which only that program can read.
//!
//! Each such attachment has a table of its own, so that one network's conditions never touch
//! another's ports.

use cleat_cni::{Cidr, Result};
use cleat_net::Family;
use cleat_net::nft::{Batch, Table, TableFamily};

use super::layout::{DNAT_PRIORITY, SNAT_PRIORITY};
use crate::node::{Backend, Node};
use crate::record::{Ports, Record, Tag};
use crate::rules::nft_script::{self, ENTRANCES, HOST_PORTS, Script};
use crate::rules::special_ranges::loopback;

/// A port's order raises its table's priority by at most this much.
const HIGHEST_ORDER: u32 = 80;

/// The table for the host ports that lead to one of a pod's addresses.
struct OwnTable<'a> {
    name: String,
    family: Family,
    ports: &'a Ports,
    target: Cidr,
}

/// Writes each of the record's tables anew, unless it is whole.
pub fn add(node: &Node, record: &Record) -> Result<()> {
    for own in OwnTable::all_of(record) {
        if !own.is_whole(node)? {
            let key = own.family.pick("conditionsV4", "conditionsV6");
            own.script().run(key)?;
        }
    }
    Ok(())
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
    node.nft()?.commit(&batch)?;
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
    format!("cleat-{tag}")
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

    /// Whether the entrances and the chain of host ports each have a rule.
    fn is_whole(&self, node: &Node) -> Result<bool> {
        let rules = node.nft()?.rules(self.table(), None)?;
        let has_rule = |chain: &str| rules.iter().any(|rule| rule.chain == chain);
        Ok(ENTRANCES.into_iter().all(has_rule) && has_rule(HOST_PORTS))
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
            script.add_nat_chain(self.table(), hook, hook, priority);
            script.add_rule(self.table(), hook, &format!("{restriction} {entrance}"));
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
        script.add_rule(table, HOST_PORTS, "return");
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
