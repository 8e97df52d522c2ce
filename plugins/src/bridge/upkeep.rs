//! Judging and mending a bridge's addresses between calls, by the rules that ADD follows.

use std::path::Path;

use cleat_cni::{Cidr, Error, Result};
use cleat_net::rtnl::Link;

use super::ledger::Ledger;
use super::retire::{Evidence, Port};
use super::{gateways, rivals};
use crate::Node;
use crate::attachment::claim;

/// What an address is, that no config calls for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Surplus {
    /// Nothing shows that it was a pod gateway.
    Admins,
    /// A former gateway that some port may still use.
    InUse,
    Stale,
}

/// A bridge, and the link that holds its gateways: itself, or its link into a VLAN.
#[derive(Clone, Copy)]
pub struct Upkeep<'a> {
    pub bridge: &'a Link,
    pub link: &'a Link,
}

impl Upkeep<'_> {
    /// The addresses that are not `wanted`. The network's store and the cluster's networks are the evidence.
    pub fn surplus(
        &self,
        node: &Node,
        wanted: &[Cidr],
        store: &Path,
        cluster: &[Cidr],
    ) -> Result<Vec<(Cidr, Surplus)>> {
        let mut addresses = gateways::addresses(node, self.link)?;
        let held: Vec<Cidr> = addresses
            .iter()
            .map(|address| Cidr(address.network))
            .collect();
        addresses.retain(|address| !wanted.contains(&Cidr(address.network)));
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        let (ledger, ports) = (
            Ledger::load(node, self.link)?.unwrap_or_default(),
            gateways::ports(node, self.bridge)?,
        );
        let evidence = Evidence {
            traces: gateways::traces(store)?,
            cluster: cluster.into(),
            served: ledger.current.clone(),
        };
        let judged = addresses.iter().map(|address| {
            let cidr = Cidr(address.network);
            let adopted = !ports.contains(&Port::Foreign) && evidence.adopts(cidr, &held, wanted);
            match (
                gateways::is_ours(address, &ledger) || adopted,
                ports.iter().any(|port| port.may_use(cidr)),
            ) {
                (false, _) => (cidr, Surplus::Admins),
                (true, true) => (cidr, Surplus::InUse),
                (true, false) => (cidr, Surplus::Stale),
            }
        });
        Ok(judged.collect())
    }

    /// Removes a former gateway, unless a port that may use it has joined meanwhile.
    pub fn retire(&self, node: &Node, gateway: Cidr) -> Result<()> {
        let _lock = node.lock_bridge(&self.bridge.name, true)?;
        if gateways::is_in_use(node, self.bridge, gateway)? {
            return Ok(());
        }
        let ledger = Ledger::load(node, self.link)?.unwrap_or_default();
        gateways::remove(
            node,
            self.link,
            gateway,
            &ledger,
            "no pod uses this former gateway",
        )
    }

    /// Puts back a gateway that running pods use, unless a pod or another interface has taken its place.
    pub fn restore(&self, node: &Node, gateway: Cidr) -> Result<()> {
        rivals::take_subnet(node, self.link, gateway)?;
        let _lock = node.lock_bridge(&self.bridge.name, true)?;
        let (ip, links, ports) = (
            gateway.ip(),
            node.rtnl()?.ports(self.bridge)?,
            gateways::ports(node, self.bridge)?,
        );
        // A pod whose ADD is running has claimed its address before it records it.
        let claimed = links.iter().any(|port| claim::held_by(port).contains(&ip));
        if claimed || ports.iter().any(|port| port.lies_in(Cidr::host(ip))) {
            return Err(Error::conflict(format!(
                "a pod has {ip}; recreate the pods that have it as their gateway"
            )));
        }
        gateways::add(node, self.link, gateway)?;
        node.repaired(format!(
            "restored the gateway {gateway} on {}",
            self.link.name
        ));
        Ok(())
    }
}
