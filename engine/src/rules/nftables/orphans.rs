//! Attachments that have rules in our tables which no record lists.
//!
//! Either the record was lost, and the pod runs on. Or the pod is gone, and a saved ruleset has
//! brought its rules back. Only the kernel can tell which.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_net::nft::{Element, TableFamily};
use cleat_net::rtnl::Link;

use super::conditional;
use super::elements::{self, Owner};
use super::sets::Set;
use super::tables::{self, TABLES};
use crate::liveness::{self, Census, FarEnd, Life};
use crate::node::{Backend, Node};
use crate::record::{self, Mapping, Parts, Record, Tag, names};
use crate::rules::host_port::HostPort;
use crate::rules::living;

const DETACHED: Life = Life::Dead("no pod has the interface that its rules are for");

/// An element, and where the kernel has it.
pub(super) struct Placed {
    pub table: TableFamily,
    pub set: Set,
    pub element: Element,
}

pub struct Orphan {
    pub owner: Owner,
    pub(super) elements: Vec<Placed>,
    /// The host ports in the attachment's own tables, if it has any such table.
    pub(super) conditional: Option<Vec<HostPort>>,
}

/// The attachments that have rules but no record, each with its life.
pub fn orphans(node: &Node) -> Result<BTreeMap<Tag, Life>> {
    let mut lives = BTreeMap::new();
    for orphan in Orphan::all(node, &Record::all(node)?)? {
        let life = orphan.life(node);
        // A ruleset that was loaded without a flush can hold two pods of the same names.
        if !life.is_dead() || !lives.contains_key(&orphan.owner.tag) {
            lives.insert(orphan.owner.tag, life);
        }
    }
    Ok(lives)
}

impl Orphan {
    /// Those whose pods are not proved to have left. `records` are all that the node has.
    pub fn living(node: &Node, records: &[Record]) -> Result<Vec<Orphan>> {
        let mut orphans = Orphan::all(node, records)?;
        orphans.retain(|orphan| !orphan.life(node).is_dead());
        Ok(orphans)
    }

    fn all(node: &Node, records: &[Record]) -> Result<Vec<Orphan>> {
        let by_tag: BTreeMap<Tag, &Record> = records.iter().map(|r| (r.tag(), r)).collect();
        let is_listed = |tag: &Tag, set| {
            by_tag
                .get(tag)
                .is_some_and(|record| speaks_for(record, set))
        };
        let mut found = BTreeMap::new();
        for table in TABLES {
            for set in tables::sets_in(node, table)? {
                for element in tables::elements_in(node, table, set)?.into_values() {
                    if let Some(owner) = Owner::of(&element)
                        && !is_listed(&owner.tag, set)
                    {
                        let placed = Placed {
                            table: table.family,
                            set,
                            element,
                        };
                        Orphan::entry(&mut found, owner).elements.push(placed);
                    }
                }
            }
        }
        for (family, tag) in conditional::all(node)? {
            if !is_listed(&tag, Set::Hairpin) {
                let (owner, ports) = conditional::read(node, family, tag)?;
                let orphan = Orphan::entry(&mut found, owner);
                orphan.conditional.get_or_insert_default().extend(ports);
            }
        }
        Ok(found.into_values().collect())
    }

    fn entry(found: &mut BTreeMap<Owner, Orphan>, owner: Owner) -> &mut Orphan {
        found.entry(owner.clone()).or_insert(Orphan {
            owner,
            elements: Vec::new(),
            conditional: None,
        })
    }

    pub(super) fn has(&self, set: Set, element: &Element) -> bool {
        let mut elements = self.elements.iter();
        Owner::of(element).as_ref() == Some(&self.owner)
            && elements.any(|placed| placed.set == set && placed.element == *element)
    }

    pub(super) fn host_ports(&self) -> Vec<HostPort> {
        let mut ports = self.conditional.clone().unwrap_or_default();
        for placed in &self.elements {
            ports.extend(elements::host_port_of(placed.set, &placed.element));
        }
        ports
    }

    /// Each has a `host_ip`.
    pub fn mappings(&self) -> Vec<Mapping> {
        self.host_ports().iter().map(|port| port.mapping).collect()
    }

    /// The pod's addresses that its rules name.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let mut addresses: Vec<IpAddr> = self.host_ports().iter().map(|port| port.target).collect();
        for placed in &self.elements {
            let key = &placed.element.key;
            match placed.set {
                Set::Masquerade(_) => addresses.extend(cleat_net::ip_from(key)),
                Set::Callable => addresses.extend(elements::callable_pod(key).map(|pod| pod.ip)),
                _ => {}
            }
        }
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// A namespace that lives on after its DEL no longer has the attachment, and counts as dead.
    fn life(&self, node: &Node) -> Life {
        self.ask_the_kernel(node).unwrap_or(Life::UNASKED)
    }

    fn ask_the_kernel(&self, node: &Node) -> Result<Life> {
        let addresses = self.addresses();
        if let Some(link) = self.owner.tag.host_link(node)? {
            return self.life_behind(node, &link, &addresses);
        }
        let Some(nsid) = self.owner.nsid else {
            return self.life_by_census(node, &addresses);
        };
        match liveness::of_namespace(node, nsid, self.owner.stamp) {
            Life::Alive => life_in_namespace(node, nsid, &addresses),
            other => Ok(other),
        }
    }

    /// The host link may be that of a later pod of the same names.
    fn life_behind(&self, node: &Node, link: &Link, addresses: &[IpAddr]) -> Result<Life> {
        let mut held = names::claimed_by(link);
        match FarEnd::of(node, link)? {
            FarEnd::Pod(seen) => held.extend(seen.iter().map(|address| address.ip())),
            FarEnd::Dying => return Ok(DETACHED),
            FarEnd::NoPod => {}
        }
        let is_the_pods = if addresses.is_empty() || held.is_empty() {
            self.owner.nsid.is_none() || link.peer_nsid == self.owner.nsid
        } else {
            addresses.iter().any(|ip| held.contains(ip))
        };
        Ok(if is_the_pods { Life::Alive } else { DETACHED })
    }

    fn life_by_census(&self, node: &Node, addresses: &[IpAddr]) -> Result<Life> {
        let census = Census::take(node)?;
        for ip in record::not_taken_over(node, Some(&self.owner.tag), addresses) {
            if !census.judge(ip).is_dead() {
                return Ok(Life::Unknown("its rules name no namespace"));
            }
        }
        Ok(DETACHED)
    }
}

/// Whether the record says which elements of `set` its pod has. A rebuilt record says nothing of
/// the rules that it could not describe.
fn speaks_for(record: &Record, set: Set) -> bool {
    if !record.rebuilt {
        return true;
    }
    match set {
        Set::Masquerade(_) | Set::Unmasqueraded(_) => record.masquerade == Some(Backend::Nftables),
        Set::Callable => record.isolation_in(Backend::Nftables).is_some(),
        _ if set.part() == Parts::PORTS => record.ports.is_some(),
        _ => record.spoof_guard.is_some(),
    }
}

/// The life of an attachment that has no host link of ours, in a namespace that may live.
fn life_in_namespace(node: &Node, nsid: i32, addresses: &[IpAddr]) -> Result<Life> {
    if living::holds_any(node, nsid, addresses)? {
        return Ok(Life::Alive);
    }
    for link in node.rtnl()?.links()? {
        if link.peer_nsid == Some(nsid)
            && Tag::of_link(&link).is_none()
            && FarEnd::of(node, &link)? == FarEnd::Pod(Vec::new())
        {
            return Ok(Life::Unknown(
                "its link shows no address, as a VM's does not",
            ));
        }
    }
    Ok(DETACHED)
}
