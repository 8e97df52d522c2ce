//! An attachment's firewall rules. Its record says what they are; a backend puts them in the kernel.

mod conditional;
mod describe;
pub mod flows;
pub mod iptables;
pub mod native;
pub mod need;
pub mod reference;
pub(crate) mod zones;

use std::net::IpAddr;

use cleat_cni::{Attachment, Error, Errors, Result};
use cleat_net::Family;

pub use describe::{Backend, Firewall, Isolation, Mapping, Opening, Parts, Ports, Protocol};

use crate::Node;
use crate::attachment::{Record, Tag, life};

/// A host port that another container's record holds.
pub struct Contested {
    pub mapping: Mapping,
    pub holder: Record,
}

/// Saves the record and makes the rules of its `parts`, unless one of its host ports is taken.
/// `negotiable` lets a kernel without nftables NAT change the backend to iptables.
pub fn add(
    node: &Node,
    record: &mut Record,
    parts: Parts,
    negotiable: bool,
) -> Result<Option<Contested>> {
    let _lock = node.lock_rules()?;
    let mut shared = false;
    if let Some(ports) = record.ports.as_mut().filter(|_| parts.ports) {
        let hints = node.hints()?;
        if ports.mappings.iter().try_fold(false, |any, mapping| {
            Ok::<_, Error>(any || hints.port_is_counted(mapping)?)
        })? {
            for other in Record::all(node)?
                .into_iter()
                .filter(|other| other.owner != record.owner)
            {
                let Some((mapping, order)) = other
                    .ports
                    .as_ref()
                    .and_then(|theirs| Some((ports.overlap(theirs)?, theirs.order)))
                else {
                    continue;
                };
                if other.owner.container != record.owner.container {
                    return Ok(Some(Contested {
                        mapping,
                        holder: other,
                    }));
                }
                (shared, ports.order) = (true, ports.order.max(order.saturating_add(1)));
            }
        }
        hints.count_ports(&ports.mappings, 1)?;
    }
    record.save(node)?;
    record.point_addresses_here(node)?;
    if !native::add(node, &record.with_only(parts), shared)? {
        if !negotiable {
            return Err(Error::config(
                "backend",
                "this kernel lacks the nftables features needed; load its nft modules, or choose iptables",
            ));
        }
        record.switch_to_iptables(parts);
        record.save(node)?;
    }
    let wanted = record.with_only(parts);
    conditional::add(node, &wanted)?;
    iptables::add(node, &wanted)?;
    zones::set(&wanted, true)?;
    Ok(None)
}

/// Removes the rules of the record's `parts`, and then those parts from the record.
pub fn remove(node: &Node, record: &mut Record, parts: Parts) -> Result<()> {
    let going = record.with_only(parts);
    if !going.has_rules() {
        return Ok(());
    }
    let mut staying = record.with_only(parts.others());
    staying.stale_flows |= going.ports.as_ref().is_some_and(Ports::has_udp);
    let (_lock, mut errors) = (node.lock_rules()?, Errors::default());
    errors.note(native::remove(node, &going, &staying));
    if going.ports.as_ref().is_some_and(Ports::is_conditional) {
        errors.note(conditional::remove(node, &going.tag()));
    }
    let addresses = going.ips();
    errors.note(iptables::remove(
        node,
        &going.owner,
        going.iptables_parts(),
        &addresses,
    ));
    errors.note(zones::set(&going, false));
    errors.finish()?;
    // With no room to write, losing the record is better than one that would bring the rules back.
    staying
        .save(node)
        .or_else(|_| Record::remove(node, &staying.tag(), &staying.addresses))?;
    *record = staying;
    going.ports.map_or(Ok(()), |ports| {
        node.hints()?.count_ports(&ports.mappings, -1)
    })
}

/// Removes rules that no record lists: the reference's, and ours if the record was lost. Returns whether
/// there were any. On a node that has none, this runs no program.
pub fn remove_unrecorded(
    node: &Node,
    owner: &Attachment,
    record: Option<&Record>,
    parts: Parts,
    addresses: &[IpAddr],
) -> Result<bool> {
    let mut unlisted = parts.without(record.map(Record::parts).unwrap_or_default());
    unlisted.wire &= record.is_none_or(|record| record.wire.is_none());
    let (_lock, mut errors) = (node.lock_rules()?, Errors::default());
    let mut found = vec![errors.note(iptables::remove(node, owner, unlisted, addresses))];
    found.push(errors.note(reference::remove(node, owner, unlisted, addresses)));
    if record.is_none() {
        found.push(errors.note(native::remove_tagged(node, &Tag::of(owner), parts)));
        found.push(errors.note(if parts.ports {
            conditional::remove(node, &Tag::of(owner))
        } else {
            Ok(false)
        }));
    }
    let any = found.contains(&Some(true));
    if any {
        node.changed();
    }
    errors.finish().map(|()| any)
}

/// Removes the host ports that the reference made to lead to `target`, on either of its backends.
pub fn remove_inherited_ports(node: &Node, owner: &Attachment, target: IpAddr) -> Result<()> {
    let _lock = node.lock_rules()?;
    node.changed();
    let in_iptables = iptables::remove(node, owner, Parts::PORTS, &[target]);
    reference::remove(node, owner, Parts::PORTS, &[target])
        .and(in_iptables)
        .map(drop)
}

/// Brings back every live pod's rules if our tables have been flushed. With intact tables this is cheap.
pub fn restore_if_flushed(node: &Node) -> Result<()> {
    if native::is_damaged(node)? {
        let _lock = node.lock_rules()?;
        native::converge_all(node)?;
    }
    Ok(())
}

/// Makes every backend agree with the records of the live pods.
pub fn restore_all(node: &Node) -> Result<()> {
    let (_lock, mut errors) = (node.lock_rules()?, Errors::default());
    errors.note(native::converge_all(node));
    errors.note(iptables::restore(node));
    for record in living(node)? {
        errors.note(zones::set(&record, true));
    }
    errors.finish()
}

/// The records that have rules and are not dead, in the order in which their host ports take turns.
fn living(node: &Node) -> Result<Vec<Record>> {
    let mut records = Record::all(node)?;
    records.retain(|record| record.has_rules() && !life::of_record(node, record).is_dead());
    records.sort_by_key(Record::turn);
    Ok(records)
}

/// Names a rule of `wanted` that no backend has, ours or the reference's. `None` means that all are there.
pub fn missing(node: &Node, wanted: &Record) -> Result<Option<String>> {
    for parts in [Parts::WIRE, Parts::PORTS, Parts::FIREWALL] {
        let wanted = wanted.with_only(parts);
        let absent = match native::missing(node, &wanted)?.or(conditional::missing(node, &wanted)?)
        {
            None => iptables::missing(node, &wanted)?.or(zones::missing(&wanted)?),
            absent => absent,
        };
        if absent.is_some()
            && !(Record::load(node, &wanted.tag())?
                .is_none_or(|record| !record.with_only(parts).has_rules())
                && reference::has(node, &wanted)?)
        {
            return Ok(absent);
        }
    }
    Ok(None)
}

/// CHECK: fails if a rule of `wanted` is missing.
pub fn check(node: &Node, wanted: &Record) -> Result<()> {
    missing(node, wanted)?.map_or(Ok(()), |rule| {
        Err(Error::mismatch(format!(
            "{rule} is missing from the firewall"
        )))
    })
}

fn family(address: cleat_cni::Cidr) -> Family {
    Family::of(address.ip())
}
