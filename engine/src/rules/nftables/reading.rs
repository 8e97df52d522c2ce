//! Reading a pod's rules back from our tables, for a record that is being rebuilt.

use std::collections::BTreeSet;
use std::net::IpAddr;

use cleat_cni::{Cidr, Mac, Result};
use cleat_net::Family;
use cleat_net::nft::TableFamily;

use super::elements::{self, Contents};
use super::orphans::Orphan;
use super::sets::{Set, padded_name};
use super::tables::{self, TABLES};
use crate::node::{Backend, Node};
use crate::record::{Isolation, Parts, Ports, Ranges, Record};
use crate::rules::read_ports;

/// An element's place and meaning, without its comment.
type Meaning = (TableFamily, Set, Vec<u8>, Vec<u8>);

impl Orphan {
    /// The subnet of the pod's address `ip`, if its rules name it.
    pub fn subnet_of(&self, ip: IpAddr) -> Option<Cidr> {
        for placed in &self.elements {
            if let Set::Masquerade(subnet)
            | Set::Marked {
                callers: subnet, ..
            } = placed.set
                && subnet.prefix() != 0
                && subnet.contains(ip)
            {
                return Some(subnet);
            }
        }
        None
    }

    /// Adds to `record` each part of the rules for which it then calls for exactly these elements.
    pub fn describe_in(&self, record: &mut Record) {
        let mut guess = record.clone();
        let mut unmasqueraded = Vec::new();
        for placed in &self.elements {
            match placed.set {
                Set::Unmasqueraded(range) => unmasqueraded.push(range),
                Set::Masquerade(_) => guess.masquerade = Some(Backend::Nftables),
                Set::Allowed => guess.spoof_guard = mac_in(&placed.element.key),
                _ => {}
            }
        }
        guess.unmasqueraded = unmasqueraded.into();
        guess.ports = self.ports(record);

        if self.matches(&guess, Parts::INTERFACE) {
            record.masquerade = guess.masquerade;
            record.unmasqueraded = guess.unmasqueraded.clone();
            record.spoof_guard = guess.spoof_guard;
        }
        if self.matches(&guess, Parts::PORTS) {
            record.ports = guess.ports;
        }
    }

    fn ports(&self, record: &Record) -> Option<Ports> {
        let mut ports = read_ports::unmarked(Backend::Nftables, &self.host_ports(), record)?;
        let mut source_ranges: Option<Vec<Cidr>> = None;
        for placed in &self.elements {
            match placed.set {
                Set::Private(_) => {
                    source_ranges.get_or_insert_default();
                }
                Set::OpenTo { callers, .. } => source_ranges.get_or_insert_default().push(callers),
                Set::Marked { bit, callers, .. } => {
                    ports.snat = true;
                    ports.masq_all = callers.prefix() == 0;
                    ports.mark_bit = bit;
                }
                Set::Hairpin => ports.snat = true,
                _ => {}
            }
        }
        ports.source_ranges = source_ranges.map(Ranges::from);
        Some(ports)
    }

    fn matches(&self, guess: &Record, part: Parts) -> bool {
        let mut present: BTreeSet<Meaning> = BTreeSet::new();
        for placed in &self.elements {
            if placed.set.part() == part {
                let element = placed.element.clone();
                present.insert((placed.table, placed.set, element.key, element.value));
            }
        }
        let mut wanted = BTreeSet::new();
        for table in TABLES {
            for (set, elements) in Contents::of_record(table.family, &guess.with_only(part)).sets {
                for element in elements.into_values() {
                    wanted.insert((table.family, set, element.key, element.value));
                }
            }
        }
        // A family without ports has a hairpin element too, which names no port.
        present.retain(|(_, set, ..)| *set != Set::Hairpin);
        wanted.retain(|(_, set, ..)| *set != Set::Hairpin);
        present == wanted
    }

    /// The pod's bridge, if other isolated bridges may call its host ports.
    fn callable_on(&self) -> Option<String> {
        let mut placed = self.elements.iter();
        let callable = placed.find(|placed| placed.set == Set::Callable)?;
        Some(elements::callable_pod(&callable.element.key)?.bridge)
    }

    pub fn is_only_conditional(&self) -> bool {
        self.elements.is_empty()
    }

    /// Only the `nft` program can read conditions. Without them the ports would be public.
    pub fn has_conditions(&self) -> bool {
        self.conditional.is_some()
    }
}

/// The key is a link's name, and then the MAC.
fn mac_in(key: &[u8]) -> Option<Mac> {
    let mac = key.get(padded_name("").len()..)?.first_chunk()?;
    Some(Mac(*mac))
}

/// The isolation that our tables give the pod of `record`, whose rules are those of `orphans`.
pub fn isolation_of(
    node: &Node,
    record: &Record,
    orphans: &[&Orphan],
) -> Result<Option<Isolation>> {
    let callable_on = orphans.iter().find_map(|orphan| orphan.callable_on());
    let of_device = record.device.as_ref().and_then(|device| device.bridge());
    let Some(bridge) = of_device.or(callable_on.as_deref()) else {
        return Ok(None);
    };
    let nft = node.nft()?;
    let name = padded_name(bridge);
    for table in Family::BOTH.map(tables::of_family) {
        if nft.element(table, &Set::Isolated.name(), &name)?.is_some() {
            let open = nft.element(table, &Set::Open.name(), &name.repeat(2))?;
            return Ok(Some(Isolation {
                bridge: bridge.into(),
                within: open.is_none(),
                backend: Backend::Nftables,
                allows_host_ports: callable_on.is_some(),
            }));
        }
    }
    Ok(None)
}
