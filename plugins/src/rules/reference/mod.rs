//! Rules in the reference's own nftables tables: finding and removing them, and writing them for a rollback.
//! Its iptables rules are the same as ours.

pub mod ports;

use std::net::{IpAddr, SocketAddr};

use cleat_cni::{Attachment, Result};
use cleat_ipam::digest;
use cleat_net::nft::{Batch, ListedRule, Table, TableFamily};
use cleat_net::{Family, octets};

use super::native::multicast;
use super::{Backend, Parts, conditional, family, iptables};
use crate::Node;
use crate::attachment::Record;

const MASQUERADE: Table = Table {
    family: TableFamily::Inet,
    name: "cni_plugins_masquerade",
};
const SPOOFING: Table = Table {
    family: TableFamily::Bridge,
    name: "nat",
};

fn host_ports(family: Family) -> Table<'static> {
    Table {
        family: TableFamily::Ip(family),
        name: "cni_hostport",
    }
}

/// How the comments of an attachment's masquerade rules begin.
fn masquerade_id(owner: &Attachment) -> String {
    format!(
        "{}-{}",
        digest::hex(&[&owner.network], 16),
        digest::hex(&[&owner.ifname, ":", &owner.container], 16)
    )
}

fn spoof_id(owner: &Attachment) -> String {
    format!("{}-{}", owner.container, owner.ifname)
}

/// The owner's rules. Those of host ports name only the container, so `addresses`, if known, tell its networks apart.
fn find(
    node: &Node,
    owner: &Attachment,
    parts: Parts,
    addresses: &[IpAddr],
) -> Result<Vec<(Table<'static>, ListedRule)>> {
    let (nft, mut found) = (node.nft()?, Vec::new());
    let mut collect = |table, chain, own: &dyn Fn(&ListedRule) -> bool| -> Result<()> {
        found.extend(
            nft.rules(table, chain)?
                .into_iter()
                .filter(own)
                .map(|rule| (table, rule)),
        );
        Ok(())
    };
    if parts.wire {
        let (masquerade, spoofing) = (
            masquerade_id(owner),
            format!("macspoofchk-{}", spoof_id(owner)),
        );
        collect(MASQUERADE, Some("masq_checks"), &|rule| {
            rule.comment.starts_with(&masquerade)
        })?;
        collect(SPOOFING, Some("PREROUTING"), &|rule| {
            rule.comment == spoofing
        })?;
    }
    for table in Family::BOTH
        .into_iter()
        .filter(|_| parts.ports)
        .map(host_ports)
    {
        let leads_here = |rule: &ListedRule| {
            addresses.is_empty()
                || addresses
                    .iter()
                    .any(|ip| rule.constants.contains(&octets(*ip)))
        };
        collect(table, None, &|rule| {
            rule.comment == *owner.container && leads_here(rule)
        })?;
    }
    Ok(found)
}

/// Returns whether there was anything to remove.
pub(super) fn remove(
    node: &Node,
    owner: &Attachment,
    parts: Parts,
    addresses: &[IpAddr],
) -> Result<bool> {
    let (rules, mut batch) = (find(node, owner, parts, addresses)?, Batch::default());
    rules
        .iter()
        .for_each(|(table, rule)| batch.delete_rule(*table, &rule.chain, rule.handle));
    if rules
        .iter()
        .any(|(table, _)| table.family == SPOOFING.family)
    {
        for chain in ["", "-mac"].map(|ending| format!("cni-br-iface-{}{ending}", spoof_id(owner)))
        {
            if node.nft()?.has_chain(SPOOFING, &chain)? {
                batch.delete_chain(SPOOFING, &chain);
            }
        }
    }
    Ok(!batch.is_empty() && node.nft()?.commit(&batch).map(|()| true)?)
}

/// Whether the reference, on either of its backends, has made the rules that `wanted` describes.
pub(super) fn has(node: &Node, wanted: &Record) -> Result<bool> {
    let addresses = wanted.ips();
    let rules = find(node, &wanted.owner, wanted.parts(), &addresses)?;
    let count = |chain: &str| {
        rules
            .iter()
            .filter(|(_, rule)| rule.chain.ends_with(chain))
            .count()
    };
    if wanted.spoof_guard.is_some() && count("PREROUTING") == 0 {
        return Ok(false);
    }
    let masqueraded = wanted.masquerade.is_none() || count("masq_checks") >= addresses.len();
    let published = wanted
        .ports
        .as_ref()
        .is_none_or(|ports| count("hostports") >= ports.published().count());
    let mut in_iptables = wanted.clone();
    in_iptables.switch_to_iptables(Parts::ALL);
    Ok((masqueraded && published && wanted.firewall.is_none())
        || (in_iptables.iptables_parts() != Parts::default()
            && iptables::missing(node, &in_iptables)?.is_none()))
}

/// Writes the record's nftables rules again where the reference's DEL will look for them.
pub fn hand_over(node: &Node, record: &Record) -> Result<()> {
    let addresses = record.ips();
    remove(node, &record.owner, record.parts(), &addresses)?;
    let mut moved = record.clone();
    let is_plain = record
        .owner
        .ifname
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if moved.spoof_guard.take_if(|_| !is_plain).is_some() {
        node.warn(&format!(
            "{} loses macspoofchk: nft would take its interface's name for syntax",
            record.describe()
        ));
    }
    let to_iptables = |asked: Option<Backend>| {
        asked.map_or_else(iptables::is_installed, |asked| asked == Backend::Iptables)
    };
    let parts = Parts {
        wire: to_iptables(None),
        ports: to_iptables(record.ports.as_ref().and_then(|ports| ports.asked)),
        firewall: false,
    };
    moved.switch_to_iptables(parts);
    iptables::add(node, &moved)?;
    let script = [
        masquerade_script(&moved),
        spoof_script(&moved),
        ports_script(&moved),
    ]
    .concat()
    .join("\n");
    if script.is_empty() {
        Ok(())
    } else {
        conditional::run_nft("rollback", &(script + "\n"))
    }?;
    conditional::remove(node, &record.tag()).map(drop)
}

/// Declares a base chain and empties it, as the reference does on every ADD.
fn base_chain(table: Table, hook: &str, priority: i32) -> [String; 3] {
    let declaration =
        format!("add chain {table} {hook} {{ type nat hook {hook} priority {priority}; }}");
    [
        format!("add table {table}"),
        declaration,
        format!("flush chain {table} {hook}"),
    ]
}

fn masquerade_script(record: &Record) -> Vec<String> {
    if record.masquerade != Some(Backend::Nftables) {
        return Vec::new();
    }
    let mut lines = base_chain(MASQUERADE, "postrouting", 100).to_vec();
    lines.push(format!("add chain {MASQUERADE} masq_checks"));
    lines.extend(Family::BOTH.map(|it| {
        format!(
            "add rule {MASQUERADE} postrouting {} daddr {} return",
            it.pick("ip", "ip6"),
            multicast(it)
        )
    }));
    lines.push(format!(
        "add rule {MASQUERADE} postrouting goto masq_checks"
    ));
    lines.extend(record.addresses.iter().map(|address| {
        let (ip, id) = (family(*address).pick("ip", "ip6"), masquerade_id(&record.owner));
        format!(
            "add rule {MASQUERADE} masq_checks {ip} saddr {} {ip} daddr != {} masquerade comment \"{id}\"",
            address.ip(),
            address.subnet()
        )
    }));
    lines
}

fn spoof_script(record: &Record) -> Vec<String> {
    let id = spoof_id(&record.owner);
    let Some(mac) = record.spoof_guard else {
        return Vec::new();
    };
    let (chain, comment) = (
        format!("cni-br-iface-{id}"),
        format!("comment \"macspoofchk-{id}\""),
    );
    vec![
        format!("add table {SPOOFING}"),
        format!("add chain {SPOOFING} PREROUTING {{ type filter hook prerouting priority -300; }}"),
        format!("add chain {SPOOFING} {chain}"),
        format!("add chain {SPOOFING} {chain}-mac"),
        format!(
            "add rule {SPOOFING} PREROUTING iifname \"{}\" jump {chain} {comment}",
            record.tag().link_name()
        ),
        format!("add rule {SPOOFING} {chain} jump {chain}-mac {comment}"),
        format!("add rule {SPOOFING} {chain}-mac ether saddr {mac} return {comment}"),
        format!("add rule {SPOOFING} {chain}-mac drop {comment}"),
    ]
}

fn ports_script(record: &Record) -> Vec<String> {
    let (mut lines, comment) = (
        Vec::new(),
        format!("comment \"{}\"", record.owner.container),
    );
    let Some(ports) = record.ports_in(Backend::Nftables) else {
        return lines;
    };
    for target in &ports.targets {
        let (table, ip, pod) = (
            host_ports(family(*target)),
            family(*target).pick("ip", "ip6"),
            target.ip(),
        );
        lines.extend([
            format!("add table {table}"),
            format!("add chain {table} hostports"),
        ]);
        for hook in ["prerouting", "output"] {
            lines.extend(base_chain(table, hook, -100));
            lines.push(format!(
                "add rule {table} {hook} {} fib daddr type local jump hostports",
                ports.conditions(family(*target)).join(" ")
            ));
        }
        lines.extend(ports.leading_to(*target).map(|mapping| {
            let address = mapping
                .only_on()
                .map(|address| format!("{ip} daddr {address} "))
                .unwrap_or_default();
            let (protocol, port, to) = (
                mapping.protocol.name(),
                mapping.host_port,
                SocketAddr::new(pod, mapping.container_port),
            );
            format!(
                "add rule {table} hostports {address}{protocol} dport {port} dnat to {to} {comment}"
            )
        }));
        lines.push(format!(
            "add chain {table} masquerading {{ type nat hook postrouting priority 100; }}"
        ));
        let callers = [
            Some(pod.to_string()),
            target.is_ipv4().then(|| "127.0.0.1".into()),
        ]
        .into_iter()
        .flatten()
        .filter(|_| ports.snat);
        lines.extend(callers.map(|caller| {
            format!("add rule {table} masquerading {ip} saddr {caller} {ip} daddr {pod} masquerade {comment}")
        }));
    }
    lines
}
