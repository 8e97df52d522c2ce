//! Writing a record's rules as the reference would have, so that it can take the pod over.

use cleat_cni::{Cidr, Mac, Result};
use cleat_net::Family;
use cleat_net::nft::Table;

use super::inherited;
use super::names::{
    self, MASQUERADE_CHAIN, MASQUERADE_TABLE, SPOOF_CHAIN, SPOOF_TABLE, SpoofNames,
};
use crate::node::{Backend, Node};
use crate::record::{Parts, Ports, Record};
use crate::rules::nft_script::{self, ENTRANCES, HOST_PORTS, Script};
use crate::rules::nftables::conditional;
use crate::rules::special_ranges::multicast;
use crate::rules::{firewalld, iptables};

// The priorities of the reference's chains.
const SPOOF_PRIORITY: i32 = -300;
const DNAT_PRIORITY: i32 = -100;
const SNAT_PRIORITY: i32 = 100;

/// Writes the record's nftables rules again, where the reference's DEL will look for them.
pub fn hand_over(node: &Node, record: &Record) -> Result<()> {
    // An earlier rollback may have written some already.
    inherited::remove(node, &record.owner, record.parts(), &record.ips())?;

    let mut moved = record.clone();
    if moved.spoof_guard.is_some() && !is_plain(&record.owner.ifname) {
        moved.spoof_guard = None;
        node.warn(&format!(
            "{} loses macspoofchk: nft would take its interface's name for syntax",
            record.describe()
        ));
    }
    iptables::assign(&mut moved, parts_expected_in_iptables(record));
    iptables::add(node, &moved)?;

    let script = script_for(&moved);
    if !script.is_empty() {
        script.run(node, "rollback")?;
    }
    conditional::remove(node, &record.tag())?;
    Ok(())
}

/// Writes the lost rules of a pod of the reference's, where either suite's DEL finds them. The caller
/// holds the rules lock.
pub fn restore(node: &Node, wanted: &Record) -> Result<()> {
    let mut wanted = wanted.clone();
    if let Some(isolation) = wanted
        .firewall
        .as_mut()
        .and_then(|it| it.isolation.as_mut())
    {
        isolation.backend = Backend::Iptables;
    }
    firewalld::add_sources(&wanted)?;
    iptables::restore_entrance(node, std::slice::from_ref(&wanted))?;
    hand_over(node, &wanted)
}

fn is_plain(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// The reference uses iptables if that is installed, unless the config chose a backend.
fn parts_expected_in_iptables(record: &Record) -> Parts {
    let is_installed = iptables::is_installed();
    let asked_for_ports = record.ports.as_ref().and_then(|ports| ports.asked);
    Parts {
        interface: is_installed,
        ports: match asked_for_ports {
            Some(backend) => backend == Backend::Iptables,
            None => is_installed,
        },
        firewall: false,
    }
}

fn script_for(record: &Record) -> Script {
    let mut script = Script::default();
    if record.masquerade == Some(Backend::Nftables) {
        add_masquerade(&mut script, record);
    }
    if let Some(mac) = record.spoof_guard {
        add_spoof_check(&mut script, record, mac);
    }
    if let Some(ports) = record.ports_in(Backend::Nftables) {
        let comment = format!("comment \"{}\"", record.owner.container);
        for target in &ports.targets {
            add_host_ports(&mut script, ports, *target, &comment);
            add_hairpin(&mut script, ports, *target, &comment);
        }
    }
    script
}

/// Declares the chain of a hook and empties it, as the reference does on every ADD.
fn reset_base_chain(script: &mut Script, table: Table, hook: &str, priority: i32) {
    script.add_table(table);
    script.add_nat_chain(table, hook, hook, priority);
    script.flush_chain(table, hook);
}

fn add_masquerade(script: &mut Script, record: &Record) {
    let table = MASQUERADE_TABLE;
    reset_base_chain(script, table, "postrouting", SNAT_PRIORITY);
    script.add_chain(table, MASQUERADE_CHAIN);
    for family in Family::BOTH {
        let ip = nft_script::header(family);
        let rule = format!("{ip} daddr {} return", multicast(family));
        script.add_rule(table, "postrouting", &rule);
    }
    script.add_rule(table, "postrouting", &format!("goto {MASQUERADE_CHAIN}"));

    let comment = format!("comment \"{}\"", names::masquerade_comment(&record.owner));
    for address in &record.addresses {
        let pod = address.ip();
        let subnet = address.subnet();
        let ip = nft_script::header(Family::of(pod));
        let mut rule = format!("{ip} saddr {pod} {ip} daddr != {subnet}");
        let excluded = record.unmasqueraded.of(Family::of(pod));
        if !excluded.is_empty() {
            rule += &format!(" {ip} daddr != {}", nft_script::set_of(&excluded));
        }
        rule += &format!(" masquerade {comment}");
        script.add_rule(table, MASQUERADE_CHAIN, &rule);
    }
}

fn add_spoof_check(script: &mut Script, record: &Record, mac: Mac) {
    let table = SPOOF_TABLE;
    let SpoofNames {
        comment,
        port_chain,
        mac_chain,
    } = SpoofNames::of(&record.owner);
    let comment = format!("comment \"{comment}\"");
    let port = record.tag().link_name();

    script.add_table(table);
    script.add_filter_chain(table, SPOOF_CHAIN, "prerouting", SPOOF_PRIORITY);
    script.add_chain(table, &port_chain);
    script.add_chain(table, &mac_chain);
    let from_port = format!("iifname \"{port}\" jump {port_chain} {comment}");
    script.add_rule(table, SPOOF_CHAIN, &from_port);
    script.add_rule(table, &port_chain, &format!("jump {mac_chain} {comment}"));
    let from_own_mac = format!("ether saddr {mac} return {comment}");
    script.add_rule(table, &mac_chain, &from_own_mac);
    script.add_rule(table, &mac_chain, &format!("drop {comment}"));
}

fn add_host_ports(script: &mut Script, ports: &Ports, target: Cidr, comment: &str) {
    let family = Family::of(target.ip());
    let table = names::ports_table(family);
    script.add_table(table);
    script.add_chain(table, HOST_PORTS);
    for hook in ENTRANCES {
        reset_base_chain(script, table, hook, DNAT_PRIORITY);
        script.add_rule(table, hook, &nft_script::entrance_rule(ports, family));
    }
    for mapping in ports.leading_to(target) {
        if let Some(ranges) = ports.callers(family) {
            let strangers = strangers_match(&ranges, target);
            let port = nft_script::port_match(&mapping);
            let rule = format!("{strangers} {port} return {comment}");
            script.add_rule(table, HOST_PORTS, &rule);
        }
        let dnat = nft_script::dnat_rule(&mapping, target);
        script.add_rule(table, HOST_PORTS, &format!("{dnat} {comment}"));
    }
}

/// Matches the callers that are neither the node nor in one of `ranges`. No packet for the node has
/// the pod's address, but our DEL knows the pod's rules by it.
fn strangers_match(ranges: &[Cidr], target: Cidr) -> String {
    let pod = target.ip();
    let ip = nft_script::header(Family::of(pod));
    let mut words = format!("{ip} daddr != {pod}");
    if !ranges.is_empty() {
        words += &format!(" {ip} saddr != {}", nft_script::set_of(ranges));
    }
    words + " fib saddr type != local"
}

/// Masquerades calls to the pod's host ports from the pod itself, and from 127.0.0.1.
fn add_hairpin(script: &mut Script, ports: &Ports, target: Cidr, comment: &str) {
    let pod = target.ip();
    let family = Family::of(pod);
    let table = names::ports_table(family);
    script.add_nat_chain(table, "masquerading", "postrouting", SNAT_PRIORITY);
    if !ports.snat {
        return;
    }
    let mut callers = vec![pod.to_string()];
    if family == Family::V4 {
        callers.push("127.0.0.1".into());
    }
    let ip = nft_script::header(family);
    for caller in callers {
        let rule = format!("{ip} saddr {caller} {ip} daddr {pod} masquerade {comment}");
        script.add_rule(table, "masquerading", &rule);
    }
}
