//! The set elements that records call for. Each names its owner in its comment.

use std::collections::BTreeMap;

use cleat_cni::Cidr;
use cleat_net::nft::{Element, TableFamily};
use cleat_net::{Family, octets};

use super::layout::{Set, link_name, loopback};
use crate::attachment::{Record, Tag};
use crate::rules::{Backend, Ports};

/// One table's sets, each with its elements by key.
#[derive(Default)]
pub struct Contents(pub BTreeMap<Set, BTreeMap<Vec<u8>, Element>>);

/// The attachment that an element belongs to, and its witness. A bridge's elements have none.
pub fn owner(element: &Element) -> Option<(Tag, Option<i32>)> {
    let (tag, nsid) = element.comment.split_once(' ')?;
    Some((Tag::parse(tag)?, nsid.parse().ok()))
}

impl Contents {
    /// Where two records want one key, the first has it.
    pub fn of<'a>(table: TableFamily, records: impl IntoIterator<Item = &'a Record>) -> Contents {
        let mut contents = Contents::default();
        for record in records {
            let comment = format!(
                "{} {}",
                record.tag(),
                record.nsid.map_or("-".into(), |nsid| nsid.to_string())
            );
            match (table, record.spoof_guard) {
                (TableFamily::Ip(family), _) => contents.add_ip(family, record, &comment),
                (_, Some(mac)) => {
                    let port = link_name(&record.tag().link_name());
                    contents.insert(
                        Set::Allowed,
                        [&port[..], &mac.0, &[0, 0]].concat(),
                        Vec::new(),
                        &comment,
                    );
                    contents.insert(Set::Guarded, port, Vec::new(), &comment);
                }
                _ => {}
            }
        }
        contents
    }

    /// Returns whether the key was free.
    fn insert(&mut self, set: Set, key: Vec<u8>, value: Vec<u8>, comment: &str) -> bool {
        let elements = self.0.entry(set).or_default();
        !elements.contains_key(&key)
            && elements
                .insert(
                    key.clone(),
                    Element {
                        key,
                        value,
                        comment: comment.into(),
                    },
                )
                .is_none()
    }

    pub fn require(&mut self, sets: &[Set]) {
        for set in sets {
            self.0.entry(*set).or_default();
        }
    }

    fn add_ip(&mut self, family: Family, record: &Record, comment: &str) {
        for address in record
            .addresses_in(family)
            .filter(|_| record.masquerade == Some(Backend::Nftables))
        {
            self.insert(
                Set::Masquerade(address.subnet()),
                octets(address.ip()),
                Vec::new(),
                comment,
            );
        }
        if let Some((ports, target)) = record
            .ports_in(Backend::Nftables)
            .and_then(|ports| Some((ports, ports.target(family)?)))
        {
            self.require(&Set::PORTS);
            if ports.conditions(family).is_empty() {
                self.add_ports(family, ports, target, comment);
            }
        }
        if let Some(isolation) = record
            .isolation_in(Backend::Nftables)
            .filter(|_| record.addresses_in(family).next().is_some())
        {
            let bridge = link_name(&isolation.bridge);
            self.require(&Set::ISOLATION);
            if !isolation.within {
                self.insert(Set::Open, bridge.repeat(2), Vec::new(), "");
            }
            self.insert(Set::Isolated, bridge, Vec::new(), "");
        }
    }

    fn add_ports(&mut self, family: Family, ports: &Ports, target: Cidr, comment: &str) {
        let padded = |port: u16| [&port.to_be_bytes()[..], &[0, 0]].concat();
        let mut callers = ports.masqueraded_callers(target);
        // A set for each subnet would be one for each pod where pods have a /32, as with Calico.
        if callers.is_some_and(|callers| callers.host_bits() == 0) {
            callers = family.pick(Some(loopback(family)), None);
            self.insert(
                Set::Hairpin,
                octets(target.ip()).repeat(2),
                Vec::new(),
                comment,
            );
        }
        for mapping in ports.leading_to(target) {
            let (address, one_address) = (
                mapping.only_on().map(octets).unwrap_or_default(),
                mapping.only_on().is_some(),
            );
            let key = [
                address,
                vec![mapping.protocol.number(), 0, 0, 0],
                padded(mapping.host_port),
            ]
            .concat();
            let serves = self.insert(
                Set::Ports { one_address },
                key.clone(),
                [octets(target.ip()), padded(mapping.container_port)].concat(),
                comment,
            );
            if let Some(callers) = callers.filter(|_| serves) {
                self.insert(
                    Set::Marked {
                        one_address,
                        bit: ports.mark_bit.min(31),
                        callers,
                    },
                    key,
                    Vec::new(),
                    comment,
                );
            }
        }
    }
}
