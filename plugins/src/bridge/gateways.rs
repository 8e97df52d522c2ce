//! Making a bridge's addresses converge on the config: the new gateway is added first, and an old one goes
//! as soon as no port may use it.

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{Cidr, Error, Outcome, Result};
use cleat_ipam::Origin;
use cleat_ipam::store::{self, Lease};
use cleat_net::rtnl::{Address, Link, Route};
use cleat_net::{Family, sysctl};

use super::ledger::Ledger;
use super::retire::{Evidence, Port};
use super::{device, rivals};
use crate::Node;
use crate::attachment::{Record, Tag};
use crate::node::census::FarEnd;
use crate::wire::{Ipam, Wiring};

/// Our mark on the addresses that we add, in `IFA_PROTO`.
pub const PROTOCOL: u8 = 0xc1;

/// The gateway link of one ADD, as it was before the IPAM ran.
pub struct Gateways<'a> {
    bridge: &'a Link,
    link: &'a Link,
    addresses: Vec<Address>,
    ledger: Ledger,
    evidence: Evidence,
}

pub(super) fn addresses(node: &Node, link: &Link) -> Result<Vec<Address>> {
    Ok(node
        .rtnl()?
        .addresses(link.index)?
        .into_iter()
        .filter(|address| address.global)
        .collect())
}

pub(super) fn is_ours(address: &Address, ledger: &Ledger) -> bool {
    address.protocol == PROTOCOL || ledger.ours.contains(&Cidr(address.network))
}

/// What each port of the bridge needs. Those into a namespace that is being destroyed need nothing.
pub(super) fn ports(node: &Node, bridge: &Link) -> Result<Vec<Port>> {
    let (rtnl, mut ports) = (node.rtnl()?, Vec::new());
    for link in rtnl
        .ports(bridge)?
        .iter()
        .filter(|link| link.peer_nsid != Some(-1))
    {
        let record = Tag::of_link(link)
            .map(|tag| Record::load(node, &tag))
            .transpose()?
            .flatten();
        if let Some(Record {
            addresses,
            wire: Some(wire),
            ..
        }) = record.filter(|record| !record.addresses.is_empty())
        {
            ports.push(Port::Recorded {
                addresses,
                gateways: wire.gateways,
            });
            continue;
        }
        let far_name = || {
            Ok::<_, Error>(
                link.peer
                    .map(|index| rtnl.link_at(index))
                    .transpose()?
                    .flatten()
                    .map(|far| far.name),
            )
        };
        ports.extend(match FarEnd::of(node, link)? {
            FarEnd::Dying => None,
            FarEnd::Pod(addresses) if addresses.is_empty() => Some(Port::Opaque),
            FarEnd::Pod(addresses) => Some(Port::Seen(addresses)),
            // The way into one of the bridge's own VLANs.
            FarEnd::NoPod
                if link.is_veth()
                    && far_name()?
                        .is_some_and(|name| name.starts_with(&format!("{}.", bridge.name))) =>
            {
                None
            }
            FarEnd::NoPod => Some(Port::Foreign),
        });
    }
    Ok(ports)
}

/// Whether some port of the bridge may still use `gateway`.
pub(super) fn is_in_use(node: &Node, bridge: &Link, gateway: Cidr) -> Result<bool> {
    Ok(ports(node, bridge)?
        .iter()
        .any(|port| port.may_use(gateway)))
}

/// The addresses that a store has leased without a witness, or reserved last.
pub(super) fn traces(store: &Path) -> Result<Vec<IpAddr>> {
    let unwitnessed = Lease::list(store)?
        .into_iter()
        .filter(|lease| lease.origin == Origin::Foreign);
    Ok(unwitnessed
        .map(|lease| lease.ip)
        .chain(store::last_reserved_addresses(store)?)
        .collect())
}

impl<'a> Gateways<'a> {
    /// Gathers the evidence about unmarked addresses now, since allocating overwrites some of it.
    pub fn survey(wiring: &Wiring, bridge: &'a Link, link: &'a Link) -> Result<Gateways<'a>> {
        let (addresses, ledger) = (
            addresses(wiring.node, link)?,
            Ledger::load(wiring.node, link)?.unwrap_or_default(),
        );
        let mut evidence = Evidence {
            served: ledger.current.clone(),
            ..Evidence::default()
        };
        let unexplained = |address: &Address| {
            !is_ours(address, &ledger) && !ledger.current.contains(&Cidr(address.network))
        };
        if let Some(directory) = wiring
            .ipam
            .store()
            .filter(|_| addresses.iter().any(unexplained))
        {
            evidence.traces = traces(directory)?;
        }
        Ok(Gateways {
            bridge,
            link,
            addresses,
            ledger,
            evidence,
        })
    }

    /// `unclaimed` fails for an address that a pod holds, as one may after the mask has changed.
    pub fn converge(
        mut self,
        wiring: &Wiring,
        outcome: &Outcome,
        force: bool,
        unclaimed: impl Fn(IpAddr) -> Result<()>,
    ) -> Result<()> {
        let needed: Vec<Cidr> = outcome
            .ips
            .iter()
            .filter_map(|ip| Some(ip.address.with_ip(ip.gateway?)))
            .collect();
        let mut wanted = needed.clone();
        if let Ipam::HostLocal(config) = &wiring.ipam {
            wanted.extend(
                config
                    .ranges()
                    .map(|range| range.subnet.with_ip(range.gateway)),
            );
        }
        wanted.sort();
        wanted.dedup();
        // Our port was on the bridge before the survey, so nobody has retired a gateway since.
        let held: Vec<Cidr> = self
            .addresses
            .iter()
            .map(|address| Cidr(address.network))
            .collect();
        self.evidence.cluster = outcome
            .routes
            .iter()
            .map(|route| route.dst)
            .filter(|network| network.prefix() > 0)
            .collect();
        let settled = |address: &Address| {
            let cidr = Cidr(address.network);
            wanted.contains(&cidr)
                || !(force
                    || is_ours(address, &self.ledger)
                    || self.evidence.adopts(cidr, &held, &wanted))
        };
        if self.ledger.current == wanted
            && needed.iter().all(|gateway| held.contains(gateway))
            && self.addresses.iter().all(settled)
        {
            return Ok(());
        }
        let node = wiring.node;
        for gateway in needed
            .iter()
            .filter(|gateway| !held.contains(gateway) || !self.ledger.current.contains(gateway))
        {
            unclaimed(gateway.ip())?;
            rivals::take_subnet(node, self.link, *gateway)?;
        }
        let _lock = node.lock_bridge(&self.bridge.name, true)?;
        let (before, ports) = (
            Ledger::load(node, self.link)?.unwrap_or_default(),
            ports(node, self.bridge)?,
        );
        let mut ledger = Ledger {
            current: wanted.clone(),
            ours: Vec::new(),
            ..before.clone()
        };
        let (mut forced, present) = (Vec::new(), addresses(node, self.link)?);
        for (address, cidr) in present
            .iter()
            .map(|address| (address, Cidr(address.network)))
        {
            let adopted = || {
                !wanted.contains(&cidr)
                    && !ports.contains(&Port::Foreign)
                    && self.evidence.adopts(cidr, &held, &wanted)
            };
            let in_the_way = |gateway: &Cidr| {
                gateway.is_ipv4() == cidr.is_ipv4() && (cidr.is_ipv4() || gateway.overlaps(cidr))
            };
            if is_ours(address, &before) || adopted() {
                ledger.ours.push(cidr);
            }
            if force && !wanted.contains(&cidr) && needed.iter().any(in_the_way) {
                forced.push(cidr);
            }
        }
        for gateway in needed
            .iter()
            .filter(|gateway| !present.iter().any(|address| address.network == gateway.0))
        {
            unclaimed(gateway.ip())?;
            ledger.ours.push(*gateway);
        }
        if ledger != before {
            ledger.save(node, self.link)?;
        }
        needed
            .iter()
            .try_for_each(|gateway| add(node, self.link, *gateway))?;
        // forceAddress overrules a foreign port's doubt, but never a pod's.
        for address in forced.into_iter().filter(|address| {
            !ports
                .iter()
                .any(|port| *port != Port::Foreign && port.may_use(*address))
        }) {
            remove(node, self.link, address, &ledger, "forceAddress is set")?;
        }
        retire(node, self.link, ledger, &ports)
    }
}

pub(super) fn add(node: &Node, link: &Link, gateway: Cidr) -> Result<()> {
    let rtnl = node.rtnl()?;
    if !gateway.is_ipv4() {
        sysctl::ensure(
            &sysctl::of_link(Family::V6, &link.name, "disable_ipv6"),
            "0",
        )?;
    }
    let added = rtnl.add_address(link, gateway.0, PROTOCOL, false)?;
    // IPv6 holds an address under one prefix length only. Until the old one goes, a route does the rest.
    if !added
        && !addresses(node, link)?
            .iter()
            .any(|address| address.network == gateway.0)
    {
        rtnl.add_route(&stand_in(link, gateway))?;
    }
    Ok(())
}

fn stand_in(link: &Link, gateway: Cidr) -> Route {
    Route {
        priority: 1024,
        ..Route::new(gateway.subnet().0, link.index)
    }
}

pub(super) fn remove(
    node: &Node,
    link: &Link,
    address: Cidr,
    ledger: &Ledger,
    why: &str,
) -> Result<()> {
    let rtnl = node.rtnl()?;
    if address.is_ipv4() {
        // Otherwise the other addresses of its subnet would go with it.
        sysctl::ensure(
            &sysctl::of_link(Family::V4, &link.name, "promote_secondaries"),
            "1",
        )?;
    }
    rtnl.delete_address(link, address.0)?;
    for successor in ledger
        .current
        .iter()
        .filter(|gateway| !gateway.is_ipv4() && gateway.ip() == address.ip())
    {
        add(node, link, *successor)?;
        rtnl.delete_route(&stand_in(link, *successor))?;
    }
    node.repaired(format!(
        "removed the address {address} from {}: {why}",
        link.name
    ));
    Ok(())
}

/// Removes the former gateways that no port may use. The caller holds the bridge's lock, exclusively.
fn retire(node: &Node, link: &Link, mut ledger: Ledger, ports: &[Port]) -> Result<()> {
    let unused = |address: &Cidr| {
        !ledger.current.contains(address) && !ports.iter().any(|port| port.may_use(*address))
    };
    let (retired, kept): (Vec<Cidr>, Vec<Cidr>) = ledger.ours.iter().copied().partition(unused);
    if retired.is_empty() {
        return Ok(());
    }
    let present = addresses(node, link)?;
    for address in retired
        .into_iter()
        .filter(|retired| present.iter().any(|address| address.network == retired.0))
    {
        remove(
            node,
            link,
            address,
            &ledger,
            "no pod uses this former gateway",
        )?;
    }
    ledger.ours = kept;
    ledger.save(node, link)
}

/// After a pod has left: a former gateway goes with its last pod, and the MTU may now follow the config.
pub fn after_departure(node: &Node, bridge: &str, gateway_link: &str) -> Result<()> {
    let rtnl = node.rtnl()?;
    let Some(bridge) = rtnl.link(bridge)? else {
        return Ok(());
    };
    let link = if gateway_link == bridge.name {
        Some(bridge.clone())
    } else {
        rtnl.link(gateway_link)?
    };
    if let Some(mtu) = Ledger::load(node, &bridge)?.and_then(|ledger| ledger.mtu) {
        device::apply_mtu(node, &bridge, mtu)?;
    }
    let Some(link) = link else { return Ok(()) };
    if Ledger::load(node, &link)?.is_some_and(|ledger| {
        ledger
            .ours
            .iter()
            .any(|address| !ledger.current.contains(address))
    }) {
        let _lock = node.lock_bridge(&bridge.name, true)?;
        retire(
            node,
            &link,
            Ledger::load(node, &link)?.unwrap_or_default(),
            &ports(node, &bridge)?,
        )?;
    }
    Ok(())
}
