//! Other links that hold a network's subnet, or a part of it.
//!
//! The node routes an address to one link only. So before a gateway or a pod gets an address, the
//! rival gives way if no pod needs it, and otherwise the ADD fails.

use cleat_cni::{Cidr, Error, Result};
use cleat_net::rtnl::{Address, Link, Route};

use super::addresses;
use super::ledger::Ledger;
use super::ports::{Port, is_in_use};
use crate::claims::Segment;
use crate::liveness::Suspect;
use crate::node::{Access, Node};

/// Makes sure that the route of a new gateway on `link` will be the only one to its subnet, and
/// will cut no pod off.
pub fn make_way_for_gateway(node: &Node, link: &Link, gateway: Cidr) -> Result<()> {
    // A single address brings no route.
    if gateway.host_bits() == 0 {
        return Ok(());
    }
    let rtnl = node.rtnl()?;
    for address in rtnl.all_addresses()? {
        let theirs = Cidr(address.network);
        let covers_ours = theirs.contains(gateway.ip()) && theirs.prefix() <= gateway.prefix();
        if address.link == link.index || !covers_ours {
            continue;
        }
        let Some(rival) = rtnl.link_at(address.link)? else {
            continue;
        };
        // A link that is down has no route, and one in another VRF has its own table.
        if !rival.up || rival.master != link.master {
            continue;
        }
        if theirs.prefix() < gateway.prefix() {
            refuse_if_pods_lie_in(node, link, &rival, gateway.subnet())?;
        } else if has_route_to(node, &rival, gateway.subnet())? {
            take_over(node, link, &rival, &address, Some(gateway))?;
        }
    }
    Ok(())
}

fn has_route_to(node: &Node, link: &Link, subnet: Cidr) -> Result<bool> {
    for route in node.rtnl()?.routes()? {
        let is_in_its_table = link.master.is_some() || route.table == Route::MAIN_TABLE;
        if route.destination == subnet.0 && route.link == link.index && is_in_its_table {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Makes sure that a new pod behind `link` and a pod behind another link do not take each other's
/// traffic.
pub fn make_way_for_pod(node: &Node, link: &Link, pod: Cidr) -> Result<()> {
    let rtnl = node.rtnl()?;
    let Some(route) = rtnl.route_to(pod.ip())? else {
        return Ok(());
    };
    if route.link == link.index || route.gateway.is_some() {
        return Ok(());
    }
    let Some(rival) = rtnl.link_at(route.link)? else {
        return Ok(());
    };
    if rival.master != link.master {
        return Ok(());
    }
    if !rival.is_bridge() {
        let remedy = "give the networks different subnets";
        return Segment::ROUTED.await_free(node, pod.ip(), link, remedy);
    }
    for address in addresses::on(node, &rival)? {
        // The rival's narrower subnet would win over the pod's.
        if address.network.contains(pod.ip()) && address.network.prefix() > pod.prefix() {
            take_over(node, link, &rival, &address, None)?;
        }
    }
    // The route of a routed pod would win over the rival's.
    refuse_if_pods_lie_in(node, link, &rival, Cidr::host(pod.ip()))
}

/// A wider subnet on another bridge does no harm, unless one of its pods lies inside ours.
fn refuse_if_pods_lie_in(node: &Node, link: &Link, rival: &Link, subnet: Cidr) -> Result<()> {
    if !rival.is_bridge() || !has_pods_in(node, rival, subnet)? {
        return Ok(());
    }
    await_departures(node, rival)?;
    if has_pods_in(node, rival, subnet)? {
        let holder = format!("the bridge {}, which has pods inside it", rival.name);
        return Err(conflict(subnet, &holder, link));
    }
    Ok(())
}

fn has_pods_in(node: &Node, bridge: &Link, subnet: Cidr) -> Result<bool> {
    let ports = Port::all(node, bridge)?;
    Ok(ports.iter().any(|port| port.lies_in(subnet)))
}

/// Takes a former gateway off a rival bridge that no longer needs it. An address counts as one if
/// we put it there, or if it is the very gateway that is `wanted` on `link`.
fn take_over(
    node: &Node,
    link: &Link,
    rival: &Link,
    address: &Address,
    wanted: Option<Cidr>,
) -> Result<()> {
    let gateway = Cidr(address.network);
    let ledger = Ledger::load_or_empty(node, rival)?;
    let was_a_gateway = addresses::is_ours(address, &ledger) || wanted == Some(gateway);
    if !rival.is_bridge() || !was_a_gateway {
        let holder = format!("the interface {} ({gateway})", rival.name);
        return Err(conflict(gateway.subnet(), &holder, link));
    }
    await_departures(node, rival)?;
    let _lock = node.lock_ports_of(&rival.name, Access::Exclusive)?;
    if is_in_use(node, rival, gateway)? {
        let holder = format!("the bridge {}, which still has ports", rival.name);
        return Err(conflict(gateway.subnet(), &holder, link));
    }
    let why = format!("its subnet has moved to {}", link.name);
    addresses::remove(node, rival, gateway, &[], &why)
}

/// Gives pods whose namespaces have just been removed the time to leave a bridge. It stops at the
/// first port that stays.
fn await_departures(node: &Node, bridge: &Link) -> Result<()> {
    for port in node.rtnl()?.ports(bridge)? {
        if !Suspect::await_death_behind(node, &port)? {
            break;
        }
    }
    Ok(())
}

fn conflict(subnet: Cidr, holder: &str, ours: &Link) -> Error {
    Error::conflict(format!(
        "the subnet {subnet} is in use on {holder}, so {} cannot be its gateway; change the \
         subnet, or free it there",
        ours.name
    ))
}
