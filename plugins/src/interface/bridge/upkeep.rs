//! Judging and mending a bridge's addresses between calls, by the rules that ADD follows.

use std::path::Path;

use cleat_cni::{Cidr, Error, Result};
use cleat_engine::attach::gateway::{Holder, Lan, Ledger, Port, addresses, is_in_use, rivals};
use cleat_engine::node::{Access, Node};
use cleat_engine::record::names;
use cleat_net::rtnl::Link;

use super::evidence::{self, Evidence};
use super::gateways;

/// What an address is that no config calls for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Surplus {
    /// The admin's: nothing shows that it was a pod gateway.
    Admins,
    /// A former gateway that some port may still use.
    InUse,
    /// A former gateway that can go.
    Stale,
}

#[derive(Clone, Copy)]
pub struct Upkeep<'a> {
    pub bridge: &'a Link,
    /// The link that holds the gateways: the bridge, or its link into a VLAN.
    pub link: &'a Link,
}

impl Upkeep<'_> {
    /// Judges the addresses that are not `wanted`. The network's store and the cluster's networks
    /// are the evidence.
    pub fn surplus(
        &self,
        node: &Node,
        wanted: &[Cidr],
        store: &Path,
        cluster: &[Cidr],
    ) -> Result<Vec<(Cidr, Surplus)>> {
        let mut unwanted = addresses::on(node, self.link)?;
        let held: Vec<Cidr> = unwanted.iter().map(|held| Cidr(held.network)).collect();
        unwanted.retain(|address| !wanted.contains(&Cidr(address.network)));
        if unwanted.is_empty() {
            return Ok(Vec::new());
        }
        let ledger = Ledger::load_or_empty(node, self.link)?;
        let ports = Port::all(node, self.bridge)?;
        let evidence = Evidence {
            held,
            wanted: wanted.into(),
            wanted_before: ledger.current.clone(),
            pod_addresses: evidence::pod_addresses_in(store)?,
            cluster: cluster.into(),
        };
        let mut judged = Vec::new();
        for address in &unwanted {
            let cidr = Cidr(address.network);
            let surplus = if !evidence.makes_ours(address, &ledger, &ports) {
                Surplus::Admins
            } else if ports.iter().any(|port| port.may_use(cidr)) {
                Surplus::InUse
            } else {
                Surplus::Stale
            };
            judged.push((cidr, surplus));
        }
        Ok(judged)
    }

    /// Removes a former gateway, unless a port that may use it has joined meanwhile.
    pub fn retire(&self, node: &Node, gateway: Cidr) -> Result<()> {
        let _lock = node.lock_ports_of(&self.bridge.name, Access::Exclusive)?;
        if is_in_use(node, self.bridge, gateway)? {
            return Ok(());
        }
        let ledger = Ledger::load_or_empty(node, self.link)?;
        gateways::retire(node, self.link, gateway, &ledger)
    }

    fn lan(&self) -> Lan<'_> {
        Lan {
            bridge: self.bridge,
            link: self.link,
        }
    }

    /// An operator's repair has no config to go by, so it takes only what is sure to be free.
    fn refuse_if_a_router_may_have(&self, node: &Node, gateway: Cidr) -> Result<()> {
        let may_be_a_routers = match self.lan().holder_of(node, gateway.ip())? {
            Holder::Router => true,
            Holder::Unknown { .. } => !self.lan().addresses_beside(node, gateway)?.is_empty(),
            Holder::NoRouter => false,
        };
        if !may_be_a_routers {
            return Ok(());
        }
        let name = &self.link.name;
        Err(Error::conflict(format!(
            "{gateway} may be a router's, beyond the uplink of {name}; if it is not, add it with \
             `ip address add`"
        )))
    }

    /// Puts back a gateway that running pods use, unless a router, a pod or another link has taken
    /// its place.
    pub fn restore(&self, node: &Node, gateway: Cidr) -> Result<()> {
        self.refuse_if_a_router_may_have(node, gateway)?;
        rivals::make_way_for_gateway(node, self.link, gateway)?;
        let _lock = node.lock_ports_of(&self.bridge.name, Access::Exclusive)?;
        let ip = gateway.ip();
        // A pod whose ADD is running has claimed its address before it records it.
        let mut links = node.rtnl()?.ports(self.bridge)?.into_iter();
        let is_claimed = links.any(|link| names::claimed_by(&link).contains(&ip));
        let mut ports = Port::all(node, self.bridge)?.into_iter();
        if is_claimed || ports.any(|port| port.lies_in(Cidr::host(ip))) {
            return Err(Error::conflict(format!(
                "a pod has {ip}; recreate the pods that have it as their gateway"
            )));
        }
        addresses::add(node, self.link, gateway)?;
        let name = &self.link.name;
        node.report_repair(format!("restored the gateway {gateway} on {name}"));
        Ok(())
    }
}
