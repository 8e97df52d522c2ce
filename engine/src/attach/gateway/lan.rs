//! Gateways on a bridge that has an uplink.
//!
//! There a list's `gateway` may be the address of the LAN's router. If the node took it, the whole
//! LAN would lose its way out. So the node leaves it, and the pods use the router.

use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_net::neighbour_probe;
use cleat_net::rtnl::Link;

use super::addresses;
use super::ledger::Ledger;
use super::ports::leads_to_a_vlans_gateway;
use crate::node::{Access, Node};
use crate::record::{Tag, names};

#[derive(Clone, Copy)]
pub struct Lan<'a> {
    pub bridge: &'a Link,
    /// The link that holds the gateways: the bridge, or its link into a VLAN.
    pub link: &'a Link,
}

/// Who has an address that is to be a gateway.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    /// A machine beyond an uplink.
    Router,
    /// Nobody who answers, but the bridge has this uplink.
    Unknown { uplink: String },
    /// The node, a pod or nobody.
    NoRouter,
}

impl Lan<'_> {
    /// Changes nothing. It can take 0.6 s if the bridge has an uplink and lacks the address.
    pub fn holder_of(&self, node: &Node, ip: IpAddr) -> Result<Holder> {
        let held = addresses::on(node, self.link)?;
        if held.iter().any(|address| address.network.ip() == ip) {
            return Ok(Holder::NoRouter);
        }
        if Ledger::load_or_empty(node, self.link)?
            .routers
            .contains(&ip)
        {
            return Ok(Holder::Router);
        }
        let mut uplink = None;
        for port in node.rtnl()?.ports(self.bridge)? {
            if is_a_pods(&port) {
                // That pod would answer as a router does.
                if names::claimed_by(&port).contains(&ip) {
                    return Ok(Holder::NoRouter);
                }
            } else if !leads_to_a_vlans_gateway(node, self.bridge, &port)? {
                uplink = Some(port.name);
            }
        }
        let Some(uplink) = uplink else {
            return Ok(Holder::NoRouter);
        };
        if self.is_next_hop(node, ip)? || self.is_answered_by_another(node, ip)? {
            return Ok(Holder::Router);
        }
        Ok(Holder::Unknown { uplink })
    }

    /// Notes that `ip` is the router's, so that the node leaves it while the router is away.
    pub fn remember_router(&self, node: &Node, ip: IpAddr) -> Result<()> {
        let _lock = node.lock_ports_of(&self.bridge.name, Access::Exclusive)?;
        let mut ledger = Ledger::load_or_empty(node, self.link)?;
        if ledger.routers.contains(&ip) {
            return Ok(());
        }
        ledger.routers.push(ip);
        node.warn(&format!(
            "another machine on {} has the gateway {ip}, so pods use that machine and not the node",
            self.link.name
        ));
        ledger.save(node, self.link)
    }

    /// The addresses that are not ours, and that make the node a host of `gateway`'s own subnet.
    pub fn addresses_beside(&self, node: &Node, gateway: Cidr) -> Result<Vec<Cidr>> {
        let ledger = Ledger::load_or_empty(node, self.link)?;
        let mut beside = Vec::new();
        // A gateway that was ours has only been lost.
        if ledger.ours.contains(&gateway) {
            return Ok(beside);
        }
        for address in addresses::on(node, self.link)? {
            let cidr = Cidr(address.network);
            if cidr.overlaps(gateway) && !addresses::is_ours(&address, &ledger) {
                beside.push(cidr);
            }
        }
        Ok(beside)
    }

    fn is_next_hop(&self, node: &Node, ip: IpAddr) -> Result<bool> {
        let mut routes = node.rtnl()?.routes()?.into_iter();
        Ok(routes.any(|route| route.gateway == Some(ip) && route.link == self.link.index))
    }

    fn is_answered_by_another(&self, node: &Node, ip: IpAddr) -> Result<bool> {
        // A caller that may not open a packet socket learns nothing, and goes on.
        let answered = neighbour_probe::is_answered(self.link, ip).map_err(Into::into);
        if node.warn_on_error(answered) != Some(true) {
            return Ok(false);
        }
        // Another call may have added the address meanwhile, and any link of the node answers.
        let route = node.rtnl()?.route_to(ip)?;
        Ok(!route.is_some_and(|route| route.local))
    }
}

/// Only the name tells. The uplink of a node that is a container is a veth into a namespace too.
fn is_a_pods(port: &Link) -> bool {
    let is_the_references = names::is_the_references_name(&port.name);
    let is_ours = Tag::of_link(port).is_some() || Tag::is_awaited_by(port);
    is_ours || (is_the_references && port.peer_nsid.is_some())
}
