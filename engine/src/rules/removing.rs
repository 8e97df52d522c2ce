//! Removing an attachment's rules.

use std::net::IpAddr;

use cleat_cni::{Attachment, Errors, Result};

use super::all_backends::BACKENDS;
use super::nftables::conditional;
use super::{iptables, nftables, port_counts, reference};
use crate::node::Node;
use crate::record::{Parts, Ports, Record, Tag};

/// Removes the rules of the record's `parts`, and then those parts from the record.
pub fn remove(node: &Node, record: &mut Record, parts: Parts) -> Result<()> {
    let going = record.with_only(parts);
    if !going.has_rules() {
        return Ok(());
    }
    let mut staying = record.with_only(parts.others());
    if going.ports.as_ref().is_some_and(Ports::has_udp) {
        staying.stale_flows = true;
    }

    let _lock = node.lock_rules()?;
    let mut errors = Errors::default();
    for backend in BACKENDS {
        errors.note(backend.remove(node, &going, &staying));
    }
    errors.finish()?;

    if staying.save(node).is_err() {
        // With no room to write, no record is better than one that would bring the rules back.
        Record::remove(node, &staying.tag(), &staying.addresses)?;
    }
    *record = staying;
    if let Some(ports) = &going.ports {
        // A counter that stays too high costs only time.
        let hints = node.hints();
        node.warn_on_error(hints.and_then(|hints| port_counts::add(hints, &ports.mappings, -1)));
    }
    Ok(())
}

/// Removes rules that no record lists: the reference's, and ours if the record was lost. Returns
/// whether there were any. On a node that has none, this runs no program.
pub fn remove_unrecorded(
    node: &Node,
    owner: &Attachment,
    record: Option<&Record>,
    parts: Parts,
    addresses: &[IpAddr],
) -> Result<bool> {
    // A rebuilt record may not list all of its pod's rules.
    let record = record.filter(|record| !record.rebuilt);
    let mut unlisted = parts;
    if let Some(record) = record {
        unlisted = parts.without(record.parts());
        // The reference has made no rules for an interface that we made.
        if record.device.is_some() {
            unlisted.interface = false;
        }
    }

    let _lock = node.lock_rules()?;
    let mut removals = vec![
        iptables::remove(node, owner, unlisted, addresses),
        reference::remove(node, owner, unlisted, addresses),
    ];
    if record.is_none() {
        let tag = Tag::of(owner);
        removals.push(nftables::remove_tagged(node, &tag, parts));
        if parts.ports {
            removals.push(conditional::remove(node, &tag));
        }
    }

    let mut errors = Errors::default();
    let mut removed_any = false;
    for removal in removals {
        if errors.note(removal) == Some(true) {
            removed_any = true;
            node.note_change();
        }
    }
    errors.finish()?;
    Ok(removed_any)
}

/// Removes the reference's host ports that lead to `target`, from both of its backends.
pub fn remove_inherited_ports(node: &Node, owner: &Attachment, target: IpAddr) -> Result<()> {
    let _lock = node.lock_rules()?;
    node.note_change();
    // Both are tried, even if the first fails.
    let from_iptables = iptables::remove(node, owner, Parts::PORTS, &[target]);
    let from_nftables = reference::remove(node, owner, Parts::PORTS, &[target]);
    from_nftables?;
    from_iptables?;
    Ok(())
}
