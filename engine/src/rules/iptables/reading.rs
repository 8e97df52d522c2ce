//! Reading a pod's rules back from iptables, for a record that is being rebuilt.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_net::Family;
use cleat_net::iptables::{Edit, Flavour};

use super::additions;
use super::chains::{self, FORWARD, ISOLATION_1, SET_MARK, Table};
use super::checking::{SavedRules, without_comment};
use super::lines::{AcceptRules, FROM_THE_NODE, Lines};
use crate::node::{Backend, Node};
use crate::record::{Firewall, Isolation, Opening, Parts, Ports, Ranges, Record};
use crate::rules::host_port::{HostPort, argument};
use crate::rules::read_ports;

/// The nat and filter tables of the node's default iptables, where they exist.
#[derive(Default)]
pub struct Saved {
    nat: BTreeMap<Family, Edit>,
    filter: BTreeMap<Family, Edit>,
}

impl Saved {
    pub fn read(node: &Node) -> Result<Saved> {
        let mut saved = Saved::default();
        for family in Family::BOTH {
            if let Some(nat) = read_if_present(node, family, Table::Nat)? {
                saved.nat.insert(family, nat);
            }
            if let Some(filter) = read_if_present(node, family, Table::Filter)? {
                saved.filter.insert(family, filter);
            }
        }
        Ok(saved)
    }

    /// Adds to `record` each part of the rules that it lacks, if the tables have all the lines that
    /// it then calls for.
    pub fn describe_in(&self, record: &mut Record) {
        let mut guess = record.clone();
        guess.masquerade = Some(Backend::Iptables);
        guess.unmasqueraded = self.unmasqueraded(record);
        guess.ports = self.ports(record);
        guess.firewall = self.firewall(record);

        let can_masquerade = record.device.is_some() && !record.addresses.is_empty();
        if record.masquerade.is_none() && can_masquerade && self.has(&guess, Parts::INTERFACE) {
            record.masquerade = guess.masquerade;
            record.unmasqueraded = guess.unmasqueraded.clone();
        }
        if record.ports.is_none() && self.has(&guess, Parts::PORTS) {
            record.ports = guess.ports.clone();
        }
        if record.firewall.is_none() && self.has(&guess, Parts::FIREWALL) {
            record.firewall = guess.firewall;
        }
    }

    /// The subnet that the masquerading chain of the record's pod names for `ip`.
    pub fn subnet_of(&self, record: &Record, ip: IpAddr) -> Option<Cidr> {
        let chain = chains::masquerade_chain(&record.owner);
        rules_in(self.nat.get(&Family::of(ip))?, &chain)
            .filter(|rule| rule.ends_with(" -j ACCEPT"))
            .filter_map(|rule| argument(rule, "-d")?.parse::<Cidr>().ok())
            .find(|subnet| subnet.contains(ip))
    }

    fn unmasqueraded(&self, record: &Record) -> Ranges {
        let chain = chains::masquerade_chain(&record.owner);
        let mut ranges = Vec::new();
        for address in &record.addresses {
            let Some(nat) = self.nat.get(&Family::of(address.ip())) else {
                continue;
            };
            for rule in rules_in(nat, &chain).filter(|rule| rule.ends_with(" -j RETURN")) {
                ranges.extend(range_in(rule, "-d", *address));
            }
        }
        ranges.into()
    }

    /// `None` if no rule of `chain` redirects only some callers to the `targets`.
    fn source_ranges(&self, chain: &str, targets: &[Cidr]) -> Option<Ranges> {
        let mut is_private = false;
        let mut ranges = Vec::new();
        for &target in targets {
            for rule in rules_in(self.nat.get(&Family::of(target.ip()))?, chain) {
                if HostPort::from_iptables(rule).is_none_or(|port| port.target != target.ip()) {
                    continue;
                }
                if rule.contains(FROM_THE_NODE) {
                    is_private = true;
                } else {
                    is_private |= argument(rule, "-s").is_some();
                    ranges.extend(range_in(rule, "-s", target));
                }
            }
        }
        if is_private {
            Some(ranges.into())
        } else {
            None
        }
    }

    fn has(&self, guess: &Record, part: Parts) -> bool {
        let guess = guess.with_only(part);
        for family in Family::BOTH {
            for (table, edits) in [(Table::Nat, &self.nat), (Table::Filter, &self.filter)] {
                let lines = Lines::of(table, family, &guess);
                let is_whole = |edit| SavedRules::of(edit).missing(&lines).is_none();
                if !lines.is_empty() && !edits.get(&family).is_some_and(is_whole) {
                    return false;
                }
            }
        }
        true
    }

    fn ports(&self, record: &Record) -> Option<Ports> {
        let chain = chains::ports_chain(&record.owner);
        let ips = record.ips();
        let mut found = Vec::new();
        let mut order = None;
        for nat in self.nat.values() {
            let in_chain = rules_in(nat, &chain).filter_map(HostPort::from_iptables);
            for (place, port) in in_chain.enumerate() {
                // The container's other interfaces on the network share the chain.
                if ips.contains(&port.target) && !found.contains(&port) {
                    found.push(port);
                    order.get_or_insert(place as u32);
                }
            }
        }
        let mut ports = read_ports::unmarked(Backend::Iptables, &found, record)?;
        ports.order = order?;
        ports.source_ranges = self.source_ranges(&chain, &ports.targets);
        for target in ports.targets.clone() {
            let family = Family::of(target.ip());
            let nat = self.nat.get(&family)?;
            read_marking(nat, &chain, &mut ports)?;
            let conditions = conditions_of(nat, &chain)?;
            *family.pick(&mut ports.conditions_v4, &mut ports.conditions_v6) = conditions;
        }
        Some(ports)
    }

    fn firewall(&self, record: &Record) -> Option<Firewall> {
        let ip = record.addresses.first()?.ip();
        let filter = self.filter.get(&Family::of(ip))?;
        // The reference does not write this rule.
        let ours = AcceptRules::of(ip).host_port_callers;
        filter.saved().find(|rule| *rule == ours)?;
        let to_admin = rules_in(filter, FORWARD).find(|rule| rule.contains("admin overrides"))?;
        let bridge = record.device.as_ref().and_then(|device| device.bridge());
        Some(Firewall {
            opening: Some(Opening::Iptables(argument(to_admin, "-j")?.into())),
            isolation: bridge.and_then(|bridge| isolation_of(filter, bridge, ip)),
        })
    }
}

pub(super) fn read_if_present(node: &Node, family: Family, table: Table) -> Result<Option<Edit>> {
    let nft = node.nft()?;
    // Reading a table that is not in use would load it.
    let mut flavours = [Flavour::Nft, Flavour::Legacy].into_iter();
    if !flavours.any(|flavour| flavour.has_table(nft, family, table.name())) {
        return Ok(None);
    }
    match cleat_net::iptables::Iptables::find(family, None) {
        Some(program) => Ok(Some(program.read(table.name())?)),
        None => Ok(None),
    }
}

fn rules_in<'a>(table: &'a Edit, chain: &'a str) -> impl Iterator<Item = &'a str> {
    let rules = table.saved();
    rules.filter(move |rule| rule.split(' ').next() == Some(chain))
}

/// The range after a rule's `option`. Without the option, it is all addresses of the `pod`'s family.
fn range_in(rule: &str, option: &str, pod: Cidr) -> Option<Cidr> {
    match argument(rule, option) {
        Some(range) => range.parse().ok(),
        None => Some(pod.everything()),
    }
}

/// Reads which callers the chain marks, and how.
fn read_marking(nat: &Edit, chain: &str, ports: &mut Ports) -> Option<()> {
    for rule in rules_in(nat, chain) {
        let target = argument(rule, "-j")?;
        if target == "DNAT" || target == "RETURN" {
            continue;
        }
        ports.snat = true;
        ports.masq_all |= argument(rule, "-s").is_none();
        if target != SET_MARK {
            ports.mark_chain = Some(target.into());
            continue;
        }
        let mark = rules_in(nat, SET_MARK).find_map(|rule| argument(rule, "--set-xmark"))?;
        let digits = mark.split('/').next()?.strip_prefix("0x")?;
        ports.mark_bit = u32::from_str_radix(digits, 16).ok()?.trailing_zeros() as u8;
    }
    Some(())
}

/// The conditions on the jumps to a chain of host ports. `None` if they differ from jump to jump,
/// or have a quoted word: a port must never be rebuilt without its conditions.
fn conditions_of(nat: &Edit, chain: &str) -> Option<Vec<String>> {
    let mut common: Option<Vec<String>> = None;
    for jump in nat.jumps_to(chain) {
        let jump = without_comment(&jump);
        if jump.contains(['"', '\\']) {
            return None;
        }
        let protocol = format!(" -p {}", argument(&jump, "-p")?);
        let ports = format!(" -m multiport --dports {}", argument(&jump, "--dports")?);
        let (matches, _) = jump.rsplit_once(" -j ")?;
        if !matches.contains(&ports) {
            return None;
        }
        let rest = matches.replacen(&protocol, "", 1).replacen(&ports, "", 1);
        let words: Vec<String> = rest.split(' ').skip(1).map(Into::into).collect();
        if *common.get_or_insert(words.clone()) != words {
            return None;
        }
    }
    common
}

fn isolation_of(filter: &Edit, bridge: &str, ip: IpAddr) -> Option<Isolation> {
    let from_bridge: Vec<&str> = rules_in(filter, ISOLATION_1)
        .filter(|rule| argument(rule, "-i") == Some(bridge))
        .collect();
    if from_bridge.is_empty() {
        return None;
    }
    let callable = additions::for_host_ports(filter);
    Some(Isolation {
        bridge: bridge.into(),
        within: from_bridge.iter().any(|rule| rule.ends_with(" -j DROP")),
        backend: Backend::Iptables,
        allows_host_ports: callable.iter().any(|(_, pod)| *pod == ip),
    })
}
