//! Making a bridge's addresses converge on the config. A new gateway is added first, and a former
//! one goes as soon as no port may use it.

use std::net::IpAddr;

use cleat_cni::{Cidr, Error, Outcome, Result};
use cleat_engine::attach::gateway::{Holder, Lan, Ledger, Port, addresses, rivals};
use cleat_engine::claims::Segment;
use cleat_engine::driver::Add;
use cleat_engine::node::{Access, Node};
use cleat_net::rtnl::{Address, Link};

use super::config::Keys;
use super::device;
use super::evidence::{self, Evidence};

/// The gateway link of one ADD, as it was before the IPAM ran.
pub struct Gateways {
    bridge: Link,
    /// The link that holds the gateways: the bridge, or its link into a VLAN.
    pub link: Link,
    addresses: Vec<Address>,
    ledger: Ledger,
    pod_addresses: Vec<IpAddr>,
}

impl Gateways {
    /// This comes before the IPAM, which overwrites some of the evidence about unmarked addresses.
    pub fn survey(add: &Add, bridge: Link, link: Link) -> Result<Gateways> {
        let addresses = addresses::on(add.node, &link)?;
        let ledger = Ledger::load_or_empty(add.node, &link)?;
        let has_unknown_address = addresses.iter().any(|address| {
            !addresses::is_ours(address, &ledger)
                && !ledger.current.contains(&Cidr(address.network))
        });
        let pod_addresses = match &add.record.store {
            Some(store) if has_unknown_address => evidence::pod_addresses_in(store)?,
            _ => Vec::new(),
        };
        Ok(Gateways {
            bridge,
            link,
            addresses,
            ledger,
            pod_addresses,
        })
    }

    /// The gateways of `outcome` that the node is to have: all but those of a LAN's router.
    pub fn for_the_node(&self, add: &Add, outcome: &Outcome, keys: &Keys) -> Result<Vec<Cidr>> {
        let gateways = gateways_of(outcome);
        let evidence = self.evidence(add, outcome, &gateways);
        let mut needed = Vec::new();
        for gateway in gateways {
            if evidence.held.contains(&gateway) {
                needed.push(gateway);
                continue;
            }
            match self.lan().holder_of(add.node, gateway.ip())? {
                Holder::Router => self.lan().remember_router(add.node, gateway.ip())?,
                Holder::Unknown { uplink } if !keys.force_address => {
                    self.refuse_if_host_of_lan(add.node, gateway, &uplink, &evidence)?;
                    needed.push(gateway);
                }
                Holder::Unknown { .. } | Holder::NoRouter => needed.push(gateway),
            }
        }
        Ok(needed)
    }

    fn lan(&self) -> Lan<'_> {
        Lan {
            bridge: &self.bridge,
            link: &self.link,
        }
    }

    /// Where the node is a host of the gateway's subnet, a router that is silent may only be away.
    fn refuse_if_host_of_lan(
        &self,
        node: &Node,
        gateway: Cidr,
        uplink: &str,
        evidence: &Evidence,
    ) -> Result<()> {
        for address in self.lan().addresses_beside(node, gateway)? {
            if !evidence.shows_former_gateway(address) {
                return Err(Error::conflict(format!(
                    "{} has the uplink {uplink} and the address {address}, so the gateway {} may \
                     be a router's; remove isGateway and isDefaultGateway, or make {} the gateway",
                    self.link.name,
                    gateway.ip(),
                    address.ip()
                )));
            }
        }
        Ok(())
    }

    /// Gives the link the `needed` gateways, and retires those that nobody uses any more. `port` is
    /// the new pod's port on `segment`.
    pub fn converge(
        &self,
        add: &Add,
        outcome: &Outcome,
        needed: &[Cidr],
        keys: &Keys,
        segment: Segment,
        port: &Link,
    ) -> Result<()> {
        let node = add.node;
        let evidence = self.evidence(add, outcome, &gateways_of(outcome));
        if self.has_converged(needed, &evidence, keys) {
            return Ok(());
        }
        // After the mask has changed, a running pod may have the address of the new gateway.
        let refuse_if_claimed =
            |gateway: Cidr| segment.await_free(node, gateway.ip(), port, "choose another gateway");
        for &gateway in needed {
            if !evidence.held.contains(&gateway) || !self.ledger.current.contains(&gateway) {
                refuse_if_claimed(gateway)?;
                rivals::make_way_for_gateway(node, &self.link, gateway)?;
            }
        }

        // Other calls may have changed the link since the survey, so look again under the lock.
        let _lock = node.lock_ports_of(&self.bridge.name, Access::Exclusive)?;
        let ledger_before = Ledger::load_or_empty(node, &self.link)?;
        let ports = Port::all(node, &self.bridge)?;
        let present = addresses::on(node, &self.link)?;

        let mut ledger = Ledger {
            current: evidence.wanted.clone(),
            ours: Vec::new(),
            mtu: ledger_before.mtu,
            routers: ledger_before.routers.clone(),
        };
        for address in &present {
            if evidence.makes_ours(address, &ledger_before, &ports) {
                ledger.ours.push(Cidr(address.network));
            }
        }
        for &gateway in needed {
            if !addresses::include(&present, gateway) {
                refuse_if_claimed(gateway)?;
                ledger.ours.push(gateway);
            }
        }
        if ledger != ledger_before {
            ledger.save(node, &self.link)?;
        }

        for &gateway in needed {
            addresses::add(node, &self.link, gateway)?;
        }
        if keys.force_address {
            for address in forced_out(&present, needed, &ledger, &ports) {
                let why = "forceAddress is set";
                addresses::remove(node, &self.link, address, &ledger.current, why)?;
            }
        }
        retire_unused(node, &self.link, ledger, &ports)
    }

    fn evidence(&self, add: &Add, outcome: &Outcome, needed: &[Cidr]) -> Evidence {
        // The gateways of the ranges that this pod has no address from are wanted too.
        let mut wanted = needed.to_vec();
        if let Some(config) = add.ranges {
            wanted.extend(config.ranges().map(|range| range.gateway_address()));
        }
        wanted.sort();
        wanted.dedup();
        let held = self.addresses.iter().map(|address| Cidr(address.network));
        let routes = outcome.routes.iter().map(|route| route.dst);
        Evidence {
            held: held.collect(),
            wanted,
            wanted_before: self.ledger.current.clone(),
            pod_addresses: self.pod_addresses.clone(),
            cluster: routes.filter(|network| network.prefix() > 0).collect(),
        }
    }

    /// Whether there is nothing to do, as in most ADDs. The survey is enough to tell: our port was
    /// on the bridge before it, so nobody has retired a gateway since.
    fn has_converged(&self, needed: &[Cidr], evidence: &Evidence, keys: &Keys) -> bool {
        let has_all_needed = needed.iter().all(|gateway| evidence.held.contains(gateway));
        if !has_all_needed || self.ledger.current != evidence.wanted {
            return false;
        }
        for address in &self.addresses {
            let cidr = Cidr(address.network);
            if evidence.wanted.contains(&cidr) {
                continue;
            }
            let may_have_to_go = keys.force_address
                || addresses::is_ours(address, &self.ledger)
                || evidence.shows_former_gateway(cidr);
            if may_have_to_go {
                return false;
            }
        }
        true
    }
}

/// The pod's gateways, each with the prefix length of the pod's address.
fn gateways_of(outcome: &Outcome) -> Vec<Cidr> {
    let mut gateways = Vec::new();
    for ip in &outcome.ips {
        if let Some(gateway) = ip.gateway {
            gateways.push(ip.address.with_ip(gateway));
        }
    }
    gateways
}

/// What `forceAddress` removes: as in the reference, every other IPv4 address, and each IPv6 one
/// that overlaps a gateway. It overrules the doubt about a foreign port, but never a pod's need.
fn forced_out(present: &[Address], needed: &[Cidr], ledger: &Ledger, ports: &[Port]) -> Vec<Cidr> {
    let mut forced = Vec::new();
    for address in present.iter().map(|address| Cidr(address.network)) {
        let is_in_the_way = needed.iter().any(|gateway| {
            let both_ipv4 = gateway.is_ipv4() && address.is_ipv4();
            both_ipv4 || gateway.overlaps(address)
        });
        let mut pods = ports.iter().filter(|port| **port != Port::NotAPod);
        let is_used = pods.any(|pod| pod.may_use(address));
        if is_in_the_way && !is_used && !ledger.current.contains(&address) {
            forced.push(address);
        }
    }
    forced
}

/// Removes the former gateways that no port may use. The caller holds the lock on the bridge's
/// ports, exclusively.
fn retire_unused(node: &Node, link: &Link, mut ledger: Ledger, ports: &[Port]) -> Result<()> {
    let mut unused = former_gateways(&ledger);
    unused.retain(|address| !ports.iter().any(|port| port.may_use(*address)));
    if unused.is_empty() {
        return Ok(());
    }
    let present = addresses::on(node, link)?;
    for &address in &unused {
        if addresses::include(&present, address) {
            retire(node, link, address, &ledger)?;
        }
    }
    ledger.ours.retain(|address| !unused.contains(address));
    ledger.save(node, link)
}

fn former_gateways(ledger: &Ledger) -> Vec<Cidr> {
    let mut former = ledger.ours.clone();
    former.retain(|address| !ledger.current.contains(address));
    former
}

pub(super) fn retire(node: &Node, link: &Link, address: Cidr, ledger: &Ledger) -> Result<()> {
    let why = "no pod uses this former gateway";
    addresses::remove(node, link, address, &ledger.current, why)
}

/// After a pod has left: a former gateway goes with its last pod, and the bridge may now be able to
/// take the config's MTU.
pub fn after_departure(node: &Node, bridge: &str, gateway_link: &str) -> Result<()> {
    let rtnl = node.rtnl()?;
    let Some(bridge) = rtnl.link(bridge)? else {
        return Ok(());
    };
    if let Some(mtu) = Ledger::load_or_empty(node, &bridge)?.mtu {
        device::apply_mtu(node, &bridge, mtu)?;
    }
    let link = if gateway_link == bridge.name {
        Some(bridge.clone())
    } else {
        rtnl.link(gateway_link)?
    };
    let Some(link) = link else {
        return Ok(());
    };
    if former_gateways(&Ledger::load_or_empty(node, &link)?).is_empty() {
        return Ok(());
    }
    let _lock = node.lock_ports_of(&bridge.name, Access::Exclusive)?;
    let ledger = Ledger::load_or_empty(node, &link)?;
    retire_unused(node, &link, ledger, &Port::all(node, &bridge)?)
}
