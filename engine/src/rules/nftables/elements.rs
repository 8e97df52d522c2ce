//! The set elements that records call for. Each names its owner in its comment.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::IpAddr;

use cleat_cni::{Cidr, Mac};
use cleat_net::nft::{Element, TableFamily};
use cleat_net::{Family, ip_from, octets};

use super::sets::{LINK_NAME_BYTES, PortKey, Set, padded_name};
use crate::node::Backend;
use crate::record::{Isolation, Mapping, Ports, Record, Tag};
use crate::rules::host_port::HostPort;
use crate::rules::special_ranges::loopback;

/// Each field of a key or a value is filled up to a multiple of this many bytes.
const REGISTER_BYTES: usize = 4;
/// A packet's mark has 32 bits.
const HIGHEST_MARK_BIT: u8 = 31;
/// The comment of an element that belongs to a bridge, and not to one pod.
const NO_OWNER: &str = "";

/// The attachment that an element belongs to. With its namespace, its death can be proved even if
/// its record is lost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub tag: Tag,
    pub nsid: Option<i32>,
    pub stamp: Option<i32>,
}

impl Owner {
    /// The elements that isolate a bridge have no owner.
    pub(super) fn of(element: &Element) -> Option<Owner> {
        Owner::parse(&element.comment)
    }

    /// Reads `TAG NSID [STAMP]`, in which an unknown nsid is a dash.
    pub(super) fn parse(comment: &str) -> Option<Owner> {
        let mut words = comment.split(' ');
        Some(Owner {
            tag: Tag::parse(words.next()?)?,
            nsid: words.next()?.parse().ok(),
            stamp: words.next().and_then(|stamp| stamp.parse().ok()),
        })
    }

    /// The comment that [`Owner::parse`] reads.
    pub(super) fn comment_for(record: &Record) -> String {
        let tag = record.tag();
        match (record.nsid, record.stamp) {
            (Some(nsid), Some(stamp)) => format!("{tag} {nsid} {stamp}"),
            (Some(nsid), None) => format!("{tag} {nsid}"),
            (None, _) => format!("{tag} -"),
        }
    }
}

pub fn belongs_to(element: &Element, tag: &Tag) -> bool {
    let rest = element.comment.strip_prefix(tag.as_str());
    rest.is_some_and(|rest| rest.starts_with(' '))
}

/// One table's sets, each with its elements by key.
#[derive(Default)]
pub struct Contents {
    pub sets: BTreeMap<Set, BTreeMap<Vec<u8>, Element>>,
    /// Whether an element that a record calls for is left out, since another has its key.
    pub has_rivals: bool,
}

impl Contents {
    pub fn of_record(table: TableFamily, record: &Record) -> Contents {
        Contents::of_records(table, std::slice::from_ref(record))
    }

    /// Where two records want one key, the first has it.
    pub fn of_records(table: TableFamily, records: &[Record]) -> Contents {
        let mut contents = Contents::default();
        for record in records {
            let comment = Owner::comment_for(record);
            if let TableFamily::Ip(family) = table {
                contents.add_ip_elements(family, record, &comment);
            } else if let Some(mac) = record.spoof_guard {
                contents.add_spoof_guard(&record.tag(), mac, &comment);
            }
        }
        contents
    }

    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    pub fn has_set(&self, set: Set) -> bool {
        self.sets.contains_key(&set)
    }

    pub fn get(&self, set: Set, key: &[u8]) -> Option<&Element> {
        self.sets.get(&set)?.get(key)
    }

    /// The set stays, even if this was its last element.
    pub fn remove(&mut self, set: Set, key: &[u8]) {
        if let Some(elements) = self.sets.get_mut(&set) {
            elements.remove(key);
        }
    }

    /// Calls for these sets, even if they have no elements.
    pub fn require(&mut self, sets: &[Set]) {
        for set in sets {
            self.sets.entry(*set).or_default();
        }
    }

    /// Does nothing if the key is taken.
    fn insert(&mut self, set: Set, element: Element) {
        let elements = self.sets.entry(set).or_default();
        match elements.entry(element.key.clone()) {
            Entry::Vacant(place) => _ = place.insert(element),
            Entry::Occupied(first) => self.has_rivals |= *first.get() != element,
        }
    }

    /// Inserts an element that has no value.
    fn insert_key(&mut self, set: Set, key: Vec<u8>, comment: &str) {
        let element = Element {
            key,
            value: Vec::new(),
            comment: comment.into(),
        };
        self.insert(set, element);
    }

    fn add_spoof_guard(&mut self, tag: &Tag, mac: Mac, comment: &str) {
        let port = padded_name(&tag.link_name());
        let port_and_mac = [port.clone(), padded(&mac.0)].concat();
        self.insert_key(Set::Allowed, port_and_mac, comment);
        self.insert_key(Set::Guarded, port, comment);
    }

    fn add_ip_elements(&mut self, family: Family, record: &Record, comment: &str) {
        let addresses = record.addresses_in(family);
        if record.masquerade == Some(Backend::Nftables) {
            for address in &addresses {
                let set = Set::Masquerade(address.subnet());
                self.insert_key(set, octets(address.ip()), comment);
                for range in record.unmasqueraded.of(family) {
                    self.insert_key(Set::Unmasqueraded(range), octets(address.ip()), comment);
                }
            }
        }
        if let Some(ports) = record.ports_in(Backend::Nftables)
            && let Some(target) = ports.target(family)
        {
            self.require(&Set::PORTS);
            // Ports with conditions are in a table of their own.
            if ports.conditions(family).is_empty() {
                self.add_ports(family, ports, target, comment);
            }
        }
        if let Some(isolation) = record.isolation_in(Backend::Nftables)
            && !addresses.is_empty()
        {
            self.add_isolation(isolation);
            if isolation.allows_host_ports {
                for address in &addresses {
                    let key = [octets(address.ip()), padded_name(&isolation.bridge)].concat();
                    self.insert_key(Set::Callable, key, comment);
                }
            }
        }
    }

    fn add_ports(&mut self, family: Family, ports: &Ports, target: Cidr, comment: &str) {
        let pod = octets(target.ip());
        let mut masqueraded = ports.masqueraded_callers(target);
        // There is a set for each subnet of callers. Where pods have a /32, as with Calico, that
        // would be a set for each pod. Such pods share the hairpin set instead.
        if masqueraded.is_some_and(|callers| callers.host_bits() == 0) {
            self.insert_key(Set::Hairpin, pod.repeat(2), comment);
            masqueraded = family.pick(Some(loopback(family)), None);
        }
        let allowed_callers = ports.callers(family);
        for mapping in ports.leading_to(target) {
            let key = match mapping.only_on() {
                Some(_) => PortKey::OneAddress,
                None => PortKey::AnyAddress,
            };
            let host_port = host_port_key(&mapping);
            if self.get(Set::Ports(key), &host_port).is_some() {
                // An earlier mapping serves this port.
                self.has_rivals = true;
                continue;
            }
            let element = Element {
                key: host_port.clone(),
                value: [pod.clone(), padded(&mapping.container_port.to_be_bytes())].concat(),
                comment: comment.into(),
            };
            self.insert(Set::Ports(key), element);
            if let Some(ranges) = &allowed_callers {
                self.insert_key(Set::Private(key), host_port.clone(), comment);
                for &callers in ranges {
                    self.insert_key(Set::OpenTo { key, callers }, host_port.clone(), comment);
                }
            }
            if let Some(callers) = masqueraded {
                let bit = ports.mark_bit.min(HIGHEST_MARK_BIT);
                self.insert_key(Set::Marked { key, bit, callers }, host_port, comment);
            }
        }
    }

    fn add_isolation(&mut self, isolation: &Isolation) {
        let bridge = padded_name(&isolation.bridge);
        self.require(&Set::ISOLATION);
        if !isolation.within {
            self.insert_key(Set::Open, bridge.repeat(2), NO_OWNER);
        }
        self.insert_key(Set::Isolated, bridge, NO_OWNER);
    }
}

fn host_port_key(mapping: &Mapping) -> Vec<u8> {
    let mut key = Vec::new();
    if let Some(ip) = mapping.only_on() {
        key.extend(octets(ip));
    }
    key.extend(padded(&[mapping.protocol.number()]));
    key.extend(padded(&mapping.host_port.to_be_bytes()));
    key
}

/// The host port that an element of a map of ports stands for.
pub fn host_port_of(set: Set, element: &Element) -> Option<HostPort> {
    let Set::Ports(_) = set else {
        return None;
    };
    let (rest, host_port) = element.key.split_last_chunk::<REGISTER_BYTES>()?;
    let (host_ip, protocol) = rest.split_last_chunk::<REGISTER_BYTES>()?;
    let (target, container_port) = element.value.split_last_chunk::<REGISTER_BYTES>()?;
    HostPort::from_fields(&[host_ip, &protocol[..1], host_port, target, container_port])
}

/// What an element of [`Set::Callable`] stands for.
pub struct CallablePod {
    pub ip: IpAddr,
    pub bridge: String,
}

pub fn callable_pod(key: &[u8]) -> Option<CallablePod> {
    let (ip, bridge) = key.split_last_chunk::<LINK_NAME_BYTES>()?;
    Some(CallablePod {
        ip: ip_from(ip)?,
        bridge: String::from_utf8_lossy(bridge)
            .trim_end_matches('\0')
            .into(),
    })
}

fn padded(field: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; field.len().next_multiple_of(REGISTER_BYTES)];
    bytes[..field.len()].copy_from_slice(field);
    bytes
}

/// An element, as messages name it.
pub fn describe(set: Set, element: &Element) -> String {
    match (set, &element.key[..]) {
        // The key ends with the port and two bytes of padding.
        (Set::Ports(_) | Set::Marked { .. }, [.., high, low, _, _]) => {
            let port = u16::from_be_bytes([*high, *low]);
            format!("the rule for host port {port}")
        }
        (Set::Private(_) | Set::OpenTo { .. }, _) => "a rule for the pod's sourceRanges".into(),
        (Set::Unmasqueraded(range), _) => format!("the pod's ipMasqExclude rule for {range}"),
        (Set::Callable, _) => "the pod's allowHostPorts rule".into(),
        (Set::Masquerade(_), _) => "the pod's masquerade rule".into(),
        _ => format!("the pod's element of the set {}", set.name()),
    }
}
