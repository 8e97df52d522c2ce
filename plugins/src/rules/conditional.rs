//! Host ports with conditions in the `nft` program's syntax, which only that program can read. Each such
//! attachment has a table of its own, so that one network's conditions never touch another's ports.

use std::net::SocketAddr;

use cleat_cni::{Cidr, Error, Result};
use cleat_net::nft::{Batch, Table, TableFamily};
use cleat_net::{Family, tool};

use super::native::{DNAT_PRIORITY, SNAT_PRIORITY, loopback};
use super::{Backend, Ports, family};
use crate::Node;
use crate::attachment::{Record, Tag};

fn table_name(tag: &Tag) -> String {
    format!("cleat-{tag}")
}

fn targets(record: &Record) -> impl Iterator<Item = (&Ports, Cidr)> {
    let all = record
        .ports_in(Backend::Nftables)
        .into_iter()
        .flat_map(|ports| ports.targets.iter().map(move |target| (ports, *target)));
    all.filter(|(ports, target)| !ports.conditions(family(*target)).is_empty())
}

fn is_whole(node: &Node, table: Table) -> Result<bool> {
    let rules = node.nft()?.rules(table, None)?;
    Ok(["prerouting", "output", "hostports"]
        .iter()
        .all(|chain| rules.iter().any(|rule| rule.chain == *chain)))
}

/// Feeds a script to `nft`. `key` is the config key that calls for the program.
pub(super) fn run_nft(key: &str, script: &str) -> Result<()> {
    let program = tool::find("nft").ok_or_else(|| {
        Error::config(
            key,
            "needs the nft program, which is not on PATH; install nftables",
        )
    })?;
    tool::run(&program, &["-f", "-"], script)
        .map(drop)
        .map_err(|error| Error::config(key, error))
}

pub(super) fn add(node: &Node, record: &Record) -> Result<()> {
    for (ports, target) in targets(record) {
        let name = table_name(&record.tag());
        let table = Table {
            family: TableFamily::Ip(family(target)),
            name: &name,
        };
        if !is_whole(node, table)? {
            run_nft(
                family(target).pick("conditionsV4", "conditionsV6"),
                &script(table, ports, target),
            )?;
        }
    }
    Ok(())
}

fn script(table: Table, ports: &Ports, target: Cidr) -> String {
    let (family, mark) = (family(target), ports.mark());
    let (ip, local, conditions) = (
        family.pick("ip", "ip6"),
        loopback(family),
        ports.conditions(family).join(" "),
    );
    let priority = DNAT_PRIORITY + ports.order.min(80) as i32 + 1;
    let mut lines = vec![
        format!("add table {table}"),
        format!("delete table {table}"),
        format!("add table {table}"),
    ];
    lines.push(format!("add chain {table} hostports"));
    for hook in ["prerouting", "output"] {
        let private = if hook == "output" && family == Family::V4 {
            String::new()
        } else {
            format!("{ip} daddr != {local}")
        };
        lines.push(format!(
            "add chain {table} {hook} {{ type nat hook {hook} priority {priority}; }}"
        ));
        lines.push(format!(
            "add rule {table} {hook} {private} {conditions} fib daddr type local jump hostports"
        ));
    }
    let callers: Vec<Cidr> = ports
        .masqueraded_callers(target)
        .into_iter()
        .flat_map(|callers| [callers, local])
        .collect();
    for mapping in ports.leading_to(target) {
        let address = mapping
            .only_on()
            .map(|address| format!("{ip} daddr {address} "))
            .unwrap_or_default();
        let rule = format!(
            "add rule {table} hostports {address}{} dport {}",
            mapping.protocol.name(),
            mapping.host_port
        );
        lines.extend(callers.iter().map(|callers| {
            format!("{rule} {ip} saddr {callers} meta mark set meta mark | {mark:#x}")
        }));
        lines.push(format!(
            "{rule} dnat to {}",
            SocketAddr::new(target.ip(), mapping.container_port)
        ));
    }
    lines.push(format!("add rule {table} hostports return"));
    lines.push(format!(
        "add chain {table} postrouting {{ type nat hook postrouting priority {SNAT_PRIORITY}; }}"
    ));
    lines.push(format!(
        "add rule {table} postrouting {ip} daddr {} meta mark & {mark:#x} == {mark:#x} masquerade\n",
        target.ip()
    ));
    lines.join("\n")
}

/// Returns whether the attachment had a table.
pub(super) fn remove(node: &Node, tag: &Tag) -> Result<bool> {
    let (name, mut batch) = (table_name(tag), Batch::default());
    for table in Family::BOTH.map(|family| Table {
        family: TableFamily::Ip(family),
        name: &name,
    }) {
        if node.nft()?.has_table(table)? {
            batch.delete_table(table);
        }
    }
    Ok(!batch.is_empty() && node.nft()?.commit(&batch).map(|()| true)?)
}

pub(super) fn missing(node: &Node, record: &Record) -> Result<Option<String>> {
    for (_, target) in targets(record) {
        let name = table_name(&record.tag());
        let table = Table {
            family: TableFamily::Ip(family(target)),
            name: &name,
        };
        if !is_whole(node, table)? {
            return Ok(Some(format!(
                "a host port rule of the nftables table `{table}`"
            )));
        }
    }
    Ok(None)
}
