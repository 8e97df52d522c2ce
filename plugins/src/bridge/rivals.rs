//! Other interfaces that hold a network's subnet, or part of it. The node routes an address to one link only.

use cleat_cni::{Cidr, Error, Result};
use cleat_net::rtnl::{Address, Link, Route};

use super::gateways::{addresses, is_in_use, is_ours, ports, remove};
use super::ledger::Ledger;
use crate::Node;
use crate::attachment::claim::Segment;
use crate::attachment::life::Fading;

/// Makes sure that the gateway's route will be the only one to its subnet, and will cut no pod off.
pub fn take_subnet(node: &Node, link: &Link, gateway: Cidr) -> Result<()> {
    let (rtnl, subnet) = (node.rtnl()?, gateway.subnet());
    let covers = |address: &Address| {
        let theirs = Cidr(address.network);
        address.link != link.index
            && theirs.contains(gateway.ip())
            && theirs.prefix() <= gateway.prefix()
    };
    for address in rtnl
        .addresses(0)?
        .into_iter()
        .filter(covers)
        .filter(|_| gateway.host_bits() > 0)
    {
        // A link that is down has no route, and one in another VRF has its own table.
        let other = rtnl
            .link_at(address.link)?
            .filter(|other| other.up && other.master == link.master);
        let Some(other) = other else { continue };
        let connected = |route: &Route| {
            (route.destination, route.link) == (subnet.0, other.index)
                && (other.master.is_some() || route.table == Route::MAIN_TABLE)
        };
        if address.network.prefix() < gateway.prefix() {
            spare_wider(node, link, &other, subnet)?;
        } else if rtnl.routes()?.iter().any(connected) {
            evict(
                node,
                link,
                &other,
                &address,
                Cidr(address.network) == gateway,
            )?;
        }
    }
    Ok(())
}

/// Makes sure that a new pod behind `link` and a pod behind another link do not take each other's traffic.
pub fn take_address(node: &Node, link: &Link, pod: Cidr) -> Result<()> {
    let rtnl = node.rtnl()?;
    let route = rtnl
        .route_to(pod.ip())?
        .filter(|route| route.link != link.index && route.gateway.is_none());
    let other = route
        .map(|route| rtnl.link_at(route.link))
        .transpose()?
        .flatten();
    let Some(other) = other.filter(|other| other.master == link.master) else {
        return Ok(());
    };
    if !other.is_bridge() {
        return Segment::default().await_free(
            node,
            pod.ip(),
            link,
            "give the networks different subnets",
        );
    }

    let is_narrower = |address: &&Address| {
        address.network.contains(pod.ip()) && address.network.prefix() > pod.prefix()
    };
    addresses(node, &other)?
        .iter()
        .filter(is_narrower)
        .try_for_each(|address| evict(node, link, &other, address, false))?;
    // A routed pod's own route would win over the bridge's.
    spare_wider(node, link, &other, Cidr::host(pod.ip()))
}

fn conflict(subnet: Cidr, holder: String, ours: &Link) -> Error {
    Error::conflict(format!(
        "the subnet {subnet} is in use on {holder}, so {} cannot be its gateway; change the subnet, or free it there",
        ours.name
    ))
}

/// A wider subnet on another bridge does no harm, unless one of its pods lies inside ours.
fn spare_wider(node: &Node, link: &Link, other: &Link, subnet: Cidr) -> Result<()> {
    let in_use = || {
        Ok::<_, Error>(
            other.is_bridge() && ports(node, other)?.iter().any(|port| port.lies_in(subnet)),
        )
    };
    if in_use()? && await_departures(node, other).and_then(|()| in_use())? {
        return Err(conflict(
            subnet,
            format!("the bridge {}, which has pods inside it", other.name),
            link,
        ));
    }
    Ok(())
}

/// Takes a former gateway off a bridge that no longer needs it. `is_same` says that it is the very one we want.
fn evict(node: &Node, link: &Link, other: &Link, address: &Address, is_same: bool) -> Result<()> {
    let (cidr, ledger) = (
        Cidr(address.network),
        Ledger::load(node, other)?.unwrap_or_default(),
    );
    if !other.is_bridge() || !(is_ours(address, &ledger) || is_same) {
        return Err(conflict(
            cidr.subnet(),
            format!("the interface {} ({cidr})", other.name),
            link,
        ));
    }
    await_departures(node, other)?;
    let _lock = node.lock_bridge(&other.name, true)?;
    if is_in_use(node, other, cidr)? {
        return Err(conflict(
            cidr.subnet(),
            format!("the bridge {}, which still has ports", other.name),
            link,
        ));
    }
    remove(
        node,
        other,
        cidr,
        &Ledger::default(),
        &format!("its subnet has moved to {}", link.name),
    )
}

/// Gives pods whose namespaces have just been removed the time to leave a bridge.
fn await_departures(node: &Node, bridge: &Link) -> Result<()> {
    for port in node.rtnl()?.ports(bridge)? {
        if !Fading::await_any(node, Fading::of_link(node, &port)?.as_slice())? {
            break;
        }
    }
    Ok(())
}
