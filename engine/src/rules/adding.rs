//! Making an attachment's rules.

use cleat_cni::{Attachment, Error, Result};

use super::all_backends::BACKENDS;
use super::backend::{PortSharing, Support};
use super::nftables::Orphan;
use super::{iptables, living, port_counts};
use crate::node::{Hint, Node};
use crate::record::{Mapping, Parts, Ports, Record, Tag};

/// What to do on a kernel that lacks the nftables features needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fallback {
    /// Move the rules to iptables.
    ToIptables,
    /// Fail.
    None,
}

/// A host port that another attachment's record holds.
pub struct Contested {
    pub mapping: Mapping,
    pub holder: Record,
}

/// What came of [`add`].
pub enum Added {
    Yes,
    /// Nothing was saved or made.
    PortIsHeld(Box<Contested>),
}

/// Saves the record and makes the rules of its `parts`. If another container holds one of its host
/// ports, does neither and returns that port.
pub fn add(node: &Node, record: &mut Record, parts: Parts, fallback: Fallback) -> Result<Added> {
    let _lock = node.lock_rules()?;
    let mut sharing = PortSharing::None;
    if parts.ports
        && let Some(ports) = &mut record.ports
    {
        for contested in contested_ports(node, &record.owner, ports)? {
            if contested.holder.owner.container != record.owner.container {
                return Ok(Added::PortIsHeld(Box::new(contested)));
            }
            // A container's attachments may share a port. The one that came first serves it.
            sharing = PortSharing::WithSibling;
            let after_holder = living::port_order(&contested.holder).saturating_add(1);
            ports.order = ports.order.max(after_holder);
        }
        port_counts::add(node.hints()?, &ports.mappings, 1)?;
    }
    record.save(node)?;
    record.become_last_owner(node)?;
    for backend in BACKENDS {
        let support = backend.add(node, &record.with_only(parts), sharing)?;
        if support == Support::Unsupported {
            fall_back(node, record, parts, fallback)?;
        }
    }
    Ok(Added::Yes)
}

/// One of `ports` for each other attachment that holds some of them.
fn contested_ports(node: &Node, owner: &Attachment, ports: &Ports) -> Result<Vec<Contested>> {
    let mut contested = Vec::new();
    if !port_counts::is_any_counted(node.hints()?, &ports.mappings)? {
        return Ok(contested);
    }
    let records = Record::all(node)?;
    refuse_ports_of_orphans(node, owner, ports, &records)?;
    for holder in records {
        if holder.owner != *owner
            && let Some(theirs) = &holder.ports
            && let Some(mapping) = ports.overlap(theirs)
        {
            contested.push(Contested { mapping, holder });
        }
    }
    Ok(contested)
}

/// Fails if a live pod of another container has one of `ports`, and no record says so.
fn refuse_ports_of_orphans(
    node: &Node,
    owner: &Attachment,
    ports: &Ports,
    records: &[Record],
) -> Result<()> {
    for orphan in Orphan::living(node, records)? {
        let tag = &orphan.owner.tag;
        if tag.may_share_container(&Tag::of(owner)) {
            continue;
        }
        let theirs = orphan.mappings();
        let mut ours = ports.published();
        let Some(mapping) = ours.find(|ours| theirs.iter().any(|held| held.overlaps(ours))) else {
            continue;
        };
        let holder = match records.iter().find(|record| record.tag() == *tag) {
            Some(record) => record.describe(),
            None => {
                // The next call tries to rebuild its record.
                node.hints()?.set(Hint::Recovered, 0)?;
                let addresses: Vec<String> =
                    orphan.addresses().iter().map(ToString::to_string).collect();
                format!("the pod at {}", addresses.join(" and "))
            }
        };
        return Err(Error::conflict(format!(
            "host port {mapping} is held by {holder}; stop it or choose another port"
        )));
    }
    Ok(())
}

fn fall_back(node: &Node, record: &mut Record, parts: Parts, fallback: Fallback) -> Result<()> {
    match fallback {
        Fallback::ToIptables => {
            iptables::assign(record, parts);
            record.save(node)
        }
        Fallback::None => Err(Error::config(
            "backend",
            "this kernel lacks the nftables features needed; load its nft modules, or choose \
             iptables",
        )),
    }
}
