//! The firewall's openings and tracked flows name only an address. They stay while another pod has
//! it: a later holder, or a twin on an unconnected network.

use std::net::IpAddr;

use cleat_cni::Result;
use cleat_net::rtnl::Link;

use crate::liveness::Holders;
use crate::node::Node;
use crate::record::{self, Record, Tag, names};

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

/// A copy of the record without the addresses whose opening another pod may rely on. This reads the
/// claims, and takes no census.
pub fn with_own_openings(node: &Node, going: &Record) -> Result<Record> {
    let mut own = going.clone();
    if going.opening().is_none() {
        return Ok(own);
    }
    let mut shared = Vec::new();
    for link in node.rtnl()?.links()? {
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
