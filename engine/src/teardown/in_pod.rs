//! Removing a link that has no end on the node, whether we or the reference made it.

use std::net::IpAddr;

use cleat_cni::{Call, Result};
use cleat_net::rtnl::Link;

use crate::driver::{Clues, Removal};
use crate::liveness;
use crate::liveness::inside::{self, LinkInside};
use crate::node::{Node, Pod};
use crate::record::{Record, Tag};

/// `kind` is the kernel's name for the link's kind.
pub fn remove(removal: &Removal, kind: &str) -> Result<()> {
    let node = removal.node;
    let mut found = None;
    if let Some(record) = removal.record {
        found = by_record(node, record, kind)?;
    }
    // The runtime's word also ends a link that has moved on, and one of the reference's.
    if found.is_none()
        && let Some(clues) = &removal.clues
    {
        if let Some(del) = clues.del
            && remove_from_namespace(removal, del, clues, kind)?
        {
            return Ok(());
        }
        found = inside::tagged(node, &Tag::of(removal.owner))?;
        if found.is_none() && !removal.record.is_some_and(Record::has_pod_link) {
            found = by_leases(removal, clues.leased_only_here, kind)?;
        }
    }
    if let Some(LinkInside { nsid, link }) = found {
        node.note_change();
        // The nsid may be another pod's by now, but the tag cannot be.
        let name = Tag::of_pod_link(&link).map_or(link.name, |tag| tag.pod_altname());
        node.rtnl()?.delete_link_in(nsid, &name)?;
    }
    Ok(())
}

/// Looks in the recorded pod, if that still exists.
fn by_record(node: &Node, record: &Record, kind: &str) -> Result<Option<LinkInside>> {
    let Some(nsid) = record.nsid else {
        return Ok(None);
    };
    if liveness::of_namespace(node, nsid, record.stamp).is_dead() {
        return Ok(None);
    }
    let rtnl = node.rtnl()?;
    let tag = record.tag();
    let mut link = rtnl.link_in(nsid, &tag.pod_altname())?;
    if link.is_none() && record.unfinished {
        link = rtnl.link_in(nsid, &tag.temporary_name())?;
    }
    if link.is_none() && record.unfinished {
        // The pod had no link of this name when the ADD began, and ours gets its tag before it is up.
        let named = rtnl.link_in(nsid, &record.owner.ifname)?;
        link = named.filter(|link| is_untagged(link, kind) && !link.up);
    }
    Ok(link.map(|link| LinkInside { nsid, link }))
}

fn is_untagged(link: &Link, kind: &str) -> bool {
    link.kind == kind && Tag::of_pod_link(link).is_none()
}

/// Removes the reference's link from `CNI_NETNS`. Returns whether there was one.
fn remove_from_namespace(removal: &Removal, del: &Call, clues: &Clues, kind: &str) -> Result<bool> {
    let Some(pod) = Pod::if_present(del)? else {
        return Ok(false);
    };
    let link = pod.rtnl.link(&pod.ifname)?;
    let Some(link) = link.filter(|link| is_untagged(link, kind)) else {
        return Ok(false);
    };
    if !fits_leases(&pod, &link, del, clues)? {
        return Ok(false);
    }
    removal.node.note_change();
    pod.rtnl.delete_link(&link)?;
    Ok(true)
}

/// A DEL's path may lead to another pod by now, or the interface may be another network's. So where
/// both the leases and the interface show addresses, they must agree.
pub fn fits_leases(pod: &Pod, link: &Link, del: &Call, clues: &Clues) -> Result<bool> {
    let Some(leased) = clues.leased else {
        return Ok(true);
    };
    let previous = del.previous().ok().flatten().unwrap_or_default();
    let mut known: Vec<IpAddr> = previous.ips.iter().map(|ip| ip.address.ip()).collect();
    known.extend(leased);
    let mut held = pod.rtnl.addresses_of(link.index)?;
    held.retain(|address| address.global);
    Ok(held.is_empty() || held.iter().any(|held| known.contains(&held.network.ip())))
}

/// The only link of the reference's that has the attachment's name and one of its leased addresses.
fn by_leases(removal: &Removal, leased: &[IpAddr], kind: &str) -> Result<Option<LinkInside>> {
    if leased.is_empty() {
        return Ok(None);
    }
    let node = removal.node;
    let mut holders = Vec::new();
    for found in inside::all_links(node)? {
        let link = &found.link;
        if link.name != *removal.owner.ifname || !is_untagged(link, kind) {
            continue;
        }
        let held = node.rtnl()?.addresses_in(found.nsid)?.unwrap_or_default();
        let mut held = held.iter().filter(|address| address.link == link.index);
        if held.any(|address| leased.contains(&address.network.ip())) {
            holders.push(found);
        }
    }
    // With two, there is no telling which is the pod's.
    if holders.len() > 1 {
        return Ok(None);
    }
    Ok(holders.pop())
}
