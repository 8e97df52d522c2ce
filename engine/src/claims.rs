//! Claims: a pod's addresses, held in the kernel as alternative names of its host link.
//!
//! Two links cannot share a name, and a name ends with its link. So the kernel itself refuses a
//! duplicate address, whatever became of the lease store, and a claim cannot go stale.

use std::net::IpAddr;

use cleat_cni::{Error, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Errno, Tolerate};

use crate::liveness::{FarEnd, Suspect};
use crate::node::{Hint, Node};
use crate::record::{Record, Tag, names};

/// Beyond this many unknown link indexes, listing all links is quicker than asking for each.
const FEW_LINKS: u32 = 64;
/// A foreign pod's addresses are claimed in at most this many of its port's VLANs. A port with more
/// is a trunk, and a link has no room for thousands of names.
const MOST_VLANS: usize = 2;

/// Where an address must be unique: in one VLAN of one bridge, or among the node's routed pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Segment {
    /// The bridge's index, or 0 for the routed pods.
    pub bridge: u32,
    pub vlan: u16,
    /// The index of the link by which the node itself is on the segment, or 0 if it is not.
    pub node_link: u32,
}

impl Segment {
    /// The pods that the node routes to, each through a link of its own.
    pub const ROUTED: Segment = Segment {
        bridge: 0,
        vlan: 0,
        node_link: 0,
    };

    fn name(self, ip: IpAddr) -> String {
        names::claim(self.bridge, self.vlan, ip)
    }

    /// The host link that has claimed `ip`.
    pub fn holder(self, node: &Node, ip: IpAddr) -> Result<Option<Link>> {
        Ok(node.rtnl()?.link(&self.name(ip))?)
    }

    /// Claims `ip` for `link`. Returns false if some link has claimed it already.
    pub fn claim(self, node: &Node, link: &Link, ip: IpAddr) -> Result<bool> {
        Ok(node.rtnl()?.add_altname(link, &self.name(ip))?)
    }

    /// Whether the node itself has the address. It keeps a former gateway while older pods use it.
    pub fn is_the_nodes(self, node: &Node, ip: IpAddr) -> Result<bool> {
        if self.bridge == 0 {
            let route = node.rtnl()?.route_to(ip)?;
            return Ok(route.is_some_and(|route| route.local));
        }
        if self.node_link == 0 {
            return Ok(false);
        }
        let addresses = node.rtnl()?.addresses_of(self.node_link)?;
        Ok(addresses.iter().any(|address| address.network.ip() == ip))
    }

    /// Fails if a link other than `own` has claimed the address, unless its pod dies within a short
    /// wait. The error ends with `remedy`.
    pub fn await_free(self, node: &Node, ip: IpAddr, own: &Link, remedy: &str) -> Result<()> {
        let Some(holder) = self.holder(node, ip)? else {
            return Ok(());
        };
        if holder.index == own.index || Suspect::await_death_behind(node, &holder)? {
            return Ok(());
        }
        let who = match Record::of_link(node, &holder)? {
            Some(record) => record.describe(),
            None => format!("the pod behind {}", holder.name),
        };
        Err(Error::conflict(format!(
            "the address {ip} is held by {who}; stop that, or {remedy}"
        )))
    }
}

/// Which links to examine for pods that other plugins attached.
#[derive(Clone, Copy, PartialEq)]
pub enum Examine {
    AllLinks,
    /// The kernel numbers links in order, so these lie between the last look and our newest link.
    NewLinks,
}

/// Claims the addresses of pods that other plugins have attached, so that we give none of them out.
/// Only links that are like `newest`, our own new host link, are examined: bridged or routed.
pub fn claim_for_foreign_pods(node: &Node, newest: &Link, examine: Examine) -> Result<()> {
    let bridged = newest.master.is_some();
    let hint = if bridged {
        Hint::BridgePortsSeen
    } else {
        Hint::RoutedLinksSeen
    };
    let seen = node.hints()?.get(hint)? as u32;
    let is_far = newest.index.abs_diff(seen) > FEW_LINKS;
    let links = if examine == Examine::AllLinks || seen == 0 || is_far {
        node.rtnl()?.links()?
    } else {
        links_between(node, seen, newest.index)?
    };
    let bridges: Vec<&Link> = links.iter().filter(|link| link.is_bridge()).collect();
    if bridged && !bridges.is_empty() {
        claim_for_detached_pods(node, &bridges)?;
    }
    for link in links {
        if link.master.is_some() == bridged && Tag::of_link(&link).is_none() {
            claim_for_pod_behind(node, &link)?;
        }
    }
    // A call that runs beside us may have moved the hint a little past our link.
    if newest.index > seen || is_far {
        node.hints()?.set(hint, newest.index.into())?;
    }
    Ok(())
}

/// A deleted bridge leaves its pods running, with claims that name its index. This claims their
/// addresses on the bridge that has taken its place, if that is one of `bridges`.
fn claim_for_detached_pods(node: &Node, bridges: &[&Link]) -> Result<()> {
    let rtnl = node.rtnl()?;
    let links = rtnl.links()?;
    let exists = |index| links.iter().any(|link| link.index == index);
    for link in &links {
        for claim in names::claims_of(link) {
            if claim.bridge == Segment::ROUTED.bridge || exists(claim.bridge) {
                continue;
            }
            // With no record, any bridge that is newer than the pod may be the one.
            let device = Record::of_link(node, link)?.and_then(|record| record.device);
            let is_successor = |bridge: &Link| match (link.master, &device) {
                (Some(master), _) => bridge.index == master,
                (None, Some(device)) => device.bridge() == Some(&bridge.name),
                (None, None) => bridge.index > link.index,
            };
            for bridge in bridges.iter().filter(|bridge| is_successor(bridge)) {
                let name = names::claim(bridge.index, claim.vlan, claim.ip);
                add_name_if_possible(node, link, &name)?;
            }
        }
    }
    Ok(())
}

/// The link may be gone by now, or have no room for more names.
fn add_name_if_possible(node: &Node, link: &Link, name: &str) -> Result<()> {
    let added = node.rtnl()?.add_altname(link, name);
    added.tolerate(&[Errno::ENODEV, Errno::EINVAL])?;
    Ok(())
}

fn links_between(node: &Node, low: u32, high: u32) -> Result<Vec<Link>> {
    let mut links = Vec::new();
    for index in low + 1..high {
        if let Some(link) = node.rtnl()?.link_at(index)? {
            links.push(link);
        }
    }
    Ok(links)
}

fn claim_for_pod_behind(node: &Node, link: &Link) -> Result<()> {
    let FarEnd::Pod(addresses) = FarEnd::of(node, link)? else {
        return Ok(());
    };
    let rtnl = node.rtnl()?;
    let bridge_index = link.master.unwrap_or(0);
    let mut vlans = match rtnl.link_at(bridge_index)? {
        Some(bridge) if bridge.vlan_filtering => rtnl.vlans(link)?,
        _ => vec![0],
    };
    vlans.truncate(MOST_VLANS);
    for address in addresses {
        for &vlan in &vlans {
            let name = names::claim(bridge_index, vlan, address.ip());
            add_name_if_possible(node, link, &name)?;
        }
    }
    Ok(())
}
