//! The firewall's openings, tracked flows and some set elements name only an address. They stay
//! while another pod has it: a later holder, or a twin on an unconnected network.

use std::collections::HashSet;
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_net::rtnl::Link;

use crate::liveness::{self, FarEnd, Holders};
use crate::node::{Hint, Node};
use crate::record::{self, Record, Tag, names};

/// Notes whether two of the `living` have one address, so that a DEL on any other node reads no
/// record but its own.
pub fn note_twins(node: &Node, living: &[Record]) -> Result<()> {
    let mut seen = HashSet::new();
    for ip in living.iter().flat_map(Record::ips) {
        if !seen.insert(ip) {
            return node.hints()?.set(Hint::TwinsSeen, 1);
        }
    }
    Ok(())
}

/// Whether another attachment's record has one of the addresses of `going`.
pub fn has_recorded_twin(node: &Node, going: &Record) -> Result<bool> {
    // A DEL goes on without the hints.
    let seen = node.hints().and_then(|hints| hints.get(Hint::TwinsSeen));
    if seen.unwrap_or(0) == 0 {
        return Ok(false);
    }
    let ips = going.ips();
    let mut others = Record::all(node)?;
    others.retain(|other| other.owner != going.owner);
    let mut theirs = others.iter().flat_map(Record::ips);
    Ok(theirs.any(|ip| ips.contains(&ip)))
}

/// Those of a dead pod's `addresses` that no namespace holds, other than its own.
pub fn not_held(node: &Node, mut addresses: Vec<IpAddr>, own_nsid: Option<i32>) -> Vec<IpAddr> {
    if addresses.is_empty() {
        return addresses;
    }
    let find = || Holders::find(node, &node.rtnl()?.links()?);
    // A caller with no right to look at pods has none.
    if let Ok(Holders(holders)) = find() {
        addresses.retain(|ip| holders.get(ip).is_none_or(|by| Some(by.nsid) == own_nsid));
    }
    addresses
}

/// A copy of the record without the addresses whose opening another pod may rely on. This asks the
/// node's links, and takes no census.
pub fn with_own_openings(node: &Node, going: &Record) -> Result<Record> {
    let mut own = going.clone();
    if going.opening().is_none() {
        return Ok(own);
    }
    let mut shared = Vec::new();
    let links = node.rtnl()?.links()?;
    shared.extend(behind_unclaimed_links(node, going, &links));
    for link in links {
        let mut claimed = names::claimed_by(&link);
        claimed.retain(|ip| going.ips().contains(ip));
        if !claimed.is_empty() && may_rely_on_opening(node, &link, going)? {
            shared.extend(claimed);
        }
    }
    // Another vendor's pod may have no claim.
    for ip in going.ips() {
        if let Some(tag) = record::last_owner_of(node, ip)?
            && tag != going.tag()
            && Record::load(node, &tag)?.is_some_and(|last| last.opening().is_some())
        {
            shared.push(ip);
        }
    }
    own.addresses
        .retain(|address| !shared.contains(&address.ip()));
    Ok(own)
}

/// The addresses of other vendors' pods. Only the ADD of a pod with a host link makes claims for them.
fn behind_unclaimed_links(node: &Node, going: &Record, links: &[Link]) -> Vec<IpAddr> {
    let mut held = Vec::new();
    // Behind another vendor's plugin, a dead pod's address goes to an heir on its own network.
    let may_have_an_heir = going.device.is_none() && liveness::of_record(node, going).is_dead();
    if going.has_host_link() || going.nsid.is_none() || may_have_an_heir {
        return held;
    }
    for link in links {
        let is_own = link.peer_nsid == going.nsid || Some(link.index) == going.foreign_link;
        if !is_own
            && Tag::of_link(link).is_none()
            && let Ok(FarEnd::Pod(addresses)) = FarEnd::of(node, link)
        {
            held.extend(addresses.iter().map(|address| address.ip()));
        }
    }
    held
}

/// Whether `link` leads to another pod than that of `going`, which is not known to have no opening.
fn may_rely_on_opening(node: &Node, link: &Link, going: &Record) -> Result<bool> {
    let Some(tag) = Tag::of_link(link) else {
        return Ok(going.has_host_link());
    };
    // An ADD that has not set the alias yet makes its opening afterwards.
    if tag.may_share_container(&going.tag()) || link.alias.is_empty() {
        return Ok(false);
    }
    let record = Record::load(node, &tag)?;
    Ok(record.is_none_or(|record| record.rebuilt || record.opening().is_some()))
}
