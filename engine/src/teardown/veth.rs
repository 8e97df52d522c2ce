//! Removing a pod's veth pair, whether we or the reference made it.

use std::net::IpAddr;

use cleat_cni::{Call, IfName, Mac, Outcome, Result};
use cleat_net::rtnl::Link;

use crate::driver::{Clues, Removal};
use crate::liveness::FarEnd;
use crate::node::{Node, Pod};
use crate::record::Tag;
use crate::record::names::is_the_references_name;

/// Deletes the host link, which takes the pod's end along. `bridge` is the bridge that the link
/// would be a port of, or `None` for a routed link.
pub fn remove(removal: &Removal, bridge: Option<&str>) -> Result<()> {
    let node = removal.node;
    let mut link = Tag::of(removal.owner).host_link(node)?;
    if link.is_none()
        && let Some(clues) = &removal.clues
    {
        link = find_inherited_link(node, clues, bridge)?;
    }
    if let Some(link) = link {
        node.note_change();
        node.rtnl()?.delete_link(&link)?;
    }
    Ok(())
}

/// The reference gives its host links random names, so one is known by where it leads.
fn find_inherited_link(node: &Node, clues: &Clues, bridge: Option<&str>) -> Result<Option<Link>> {
    let mut search = Search {
        node,
        master: None,
        leased: clues.leased,
    };
    let mut is_bridge_gone = false;
    if let Some(name) = bridge {
        search.master = node.rtnl()?.link(name)?.map(|bridge| bridge.index);
        is_bridge_gone = search.master.is_none();
    }
    if let Some(del) = clues.del {
        let previous = del.previous().ok().flatten().unwrap_or_default();
        if let Some(link) = search.by_result(&previous)? {
            return Ok(Some(link));
        }
        if let Some(link) = search.by_namespace(del, &previous)? {
            return Ok(Some(link));
        }
        // The pod's link is gone, so whoever holds its address now is another pod.
        let mut interfaces = previous.interfaces.iter();
        if interfaces.any(|interface| is_the_references_name(&interface.name)) {
            return Ok(None);
        }
    }
    // An address alone does not tell a pod that has lost its bridge from a routed one.
    if is_bridge_gone {
        return Ok(None);
    }
    search.by_addresses(clues.leased_only_here)
}

struct Search<'a> {
    node: &'a Node,
    master: Option<u32>,
    leased: Option<&'a [IpAddr]>,
}

impl Search<'_> {
    /// A link that was a port of a deleted bridge has no master.
    fn could_be(&self, link: &Link) -> bool {
        let is_in_place = link.master == self.master || link.master.is_none();
        link.is_veth() && is_in_place && Tag::of_link(link).is_none()
    }

    fn is_leased(&self, ip: IpAddr) -> bool {
        self.leased.is_some_and(|leased| leased.contains(&ip))
    }

    fn addresses_behind(&self, link: &Link) -> Result<Vec<IpAddr>> {
        match FarEnd::of(self.node, link)? {
            FarEnd::Pod(addresses) => Ok(addresses.iter().map(|address| address.ip()).collect()),
            FarEnd::NoPod | FarEnd::Dying => Ok(Vec::new()),
        }
    }

    /// The link that the result of the ADD lists, with the same name and MAC.
    fn by_result(&self, previous: &Outcome) -> Result<Option<Link>> {
        for interface in &previous.interfaces {
            if interface.sandbox.is_some() || interface.name.parse::<IfName>().is_err() {
                continue;
            }
            if let Some(link) = self.node.rtnl()?.link(&interface.name)?
                && self.could_be(&link)
                && link.peer_nsid.is_some()
                && interface.mac == Some(Mac(link.mac).to_string())
            {
                return Ok(Some(link));
            }
        }
        Ok(None)
    }

    /// The link that leads to the interface in `CNI_NETNS`.
    fn by_namespace(&self, del: &Call, previous: &Outcome) -> Result<Option<Link>> {
        let Some(link) = Pod::host_link_of(self.node, del)? else {
            return Ok(None);
        };
        if !self.could_be(&link) {
            return Ok(None);
        }
        // The path may lead to another pod by now, or the interface may be another network's. So
        // where both the leases and the interface show addresses, they must agree.
        let held = self.addresses_behind(&link)?;
        if self.leased.is_none() || held.is_empty() {
            return Ok(Some(link));
        }
        for ip in held {
            if self.is_leased(ip) || previous.ips.iter().any(|known| known.address.ip() == ip) {
                return Ok(Some(link));
            }
        }
        Ok(None)
    }

    /// The only link behind which a pod has one of the addresses.
    fn by_addresses(&self, addresses: &[IpAddr]) -> Result<Option<Link>> {
        if addresses.is_empty() {
            return Ok(None);
        }
        let mut holders = Vec::new();
        for link in self.node.rtnl()?.links()? {
            let is_in_place = link.master == self.master && is_the_references_name(&link.name);
            if !is_in_place || !self.could_be(&link) {
                continue;
            }
            let held = self.addresses_behind(&link)?;
            if held.iter().any(|ip| addresses.contains(ip)) {
                holders.push(link);
            }
        }
        // With two, there is no telling which is the pod's.
        if holders.len() > 1 {
            return Ok(None);
        }
        Ok(holders.pop())
    }
}
