//! Turning the host ports that a backend's rules show into a record's [`Ports`].

use std::collections::{HashMap, HashSet};

use cleat_cni::Cidr;

use super::host_port::HostPort;
use crate::node::Backend;
use crate::record::{Mapping, Ports, Record};

/// It stands in where no rule shows a mark, and so none is set.
const ANY_MARK_BIT: u8 = 13;

/// The ports with no masquerading and no conditions. `None` if there are no ports.
pub fn unmarked(backend: Backend, found: &[HostPort], record: &Record) -> Option<Ports> {
    if found.is_empty() {
        return None;
    }
    let mut targets: Vec<Cidr> = Vec::new();
    for port in found {
        let mut addresses = record.addresses.iter().copied();
        let known = addresses.find(|address| address.ip() == port.target);
        let target = known.unwrap_or(Cidr::host(port.target));
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    Some(Ports {
        backend,
        asked: None,
        mappings: mappings(found, targets.len()),
        targets,
        snat: false,
        masq_all: false,
        mark_bit: ANY_MARK_BIT,
        mark_chain: None,
        conditions_v4: Vec::new(),
        conditions_v6: Vec::new(),
        source_ranges: None,
        order: 0,
    })
}

/// A port that is on every address of each of the `families` is one mapping, with no `host_ip`.
fn mappings(found: &[HostPort], families: usize) -> Vec<Mapping> {
    let everywhere = |mapping: Mapping| Mapping {
        host_ip: mapping.only_on(),
        ..mapping
    };
    let mut copies: HashMap<Mapping, usize> = HashMap::new();
    for port in found {
        *copies.entry(everywhere(port.mapping)).or_default() += 1;
    }
    let mut seen = HashSet::new();
    let mut mappings = Vec::new();
    for port in found {
        let mut mapping = everywhere(port.mapping);
        if copies.get(&mapping) != Some(&families) {
            mapping = port.mapping;
        }
        if seen.insert(mapping) {
            mappings.push(mapping);
        }
    }
    mappings
}
