//! Putting back a running pod's bridge, port and gateways.

use cleat_cni::{Cidr, Error, Result};
use cleat_engine::attach::gateway::{Lan, Port};
use cleat_engine::attach::{PodInterface, interface};
use cleat_engine::claims::Segment;
use cleat_engine::difference::{Difference, Part};
use cleat_engine::driver::Expected;
use cleat_engine::health;
use cleat_engine::node::Access;
use cleat_net::rtnl::{Link, LinkChange, Route};

use super::config::Keys;
use super::device::{self, Wish};
use super::upkeep::Upkeep;
use super::{compare, former, port, vlan};

/// The metric of the route that the kernel makes for an IPv6 address.
const IPV6_SUBNET_PRIORITY: u32 = 256;

pub fn repair(keys: &Keys, wish: Wish, expected: &Expected, damage: &[Difference]) -> Result<()> {
    let is_on_the_node = |fault: &Difference| !fault.part.is_in_the_pod();
    let Some(port) = expected
        .host_link
        .filter(|_| damage.iter().any(is_on_the_node))
    else {
        return Ok(());
    };
    let bridge = rejoin(keys, wish, expected, port)?;
    if keys.is_gateway() && !expected.result.ips.is_empty() {
        restore_gateways(keys, expected, &bridge, port)?;
    }
    if damage.iter().any(|fault| fault.part == Part::Bridge) || port.master != Some(bridge.index) {
        // The pod may know its gateway by another MAC, or have given it up. This makes it ask again.
        let link = expected.interface.clone();
        PodInterface {
            pod: expected.pod,
            link,
        }
        .announce()?;
    }
    Ok(())
}

/// Makes the host link a port with its options again, and returns the bridge.
fn rejoin(keys: &Keys, mut wish: Wish, expected: &Expected, port: &Link) -> Result<Link> {
    let node = expected.node;
    let rtnl = node.rtnl()?;
    // Under this lock nobody removes the bridge, or a gateway, for want of ports.
    let _lock = node.lock_ports_of(keys.name(), Access::Shared)?;
    wish.mac = former::mac_in(expected.result, keys.name());
    let mut found = device::find_or_create(node, keys, wish)?;
    device::prepare(node, keys, &mut found)?;
    let bridge = found.bridge;

    let mut modes = port::modes_of(keys);
    let firewall = expected.record.and_then(|record| record.firewall.as_ref());
    let isolation = firewall.and_then(|firewall| firewall.isolation.as_ref());
    modes.isolated |= isolation.is_some_and(|isolation| isolation.within);
    if port.master == Some(bridge.index) {
        modes.hairpin |= port.hairpin;
        modes.isolated |= port.isolated;
    } else {
        claim_addresses(keys, expected, &bridge, port)?;
        // It must pass nothing until it is in its VLAN, and isolated.
        let down = LinkChange {
            up: Some(false),
            ..LinkChange::default()
        };
        rtnl.change_link(port, &down)?;
        rtnl.set_master(port, &bridge)?;
    }
    port::configure(node, keys, port, modes)?;
    rtnl.change_link(port, &LinkChange::up())?;
    if expected.interface.up {
        interface::await_running(rtnl, port)?;
        interface::await_running(&expected.pod.rtnl, expected.interface)?;
    }
    Ok(bridge)
}

/// While the pod was off the bridge, the reference may have given its address to another.
fn claim_addresses(keys: &Keys, expected: &Expected, bridge: &Link, port: &Link) -> Result<()> {
    let node = expected.node;
    let segment = Segment {
        bridge: bridge.index,
        vlan: keys.vlan,
        node_link: 0,
    };
    let neighbours = Port::all(node, bridge)?;
    for address in expected.result.addresses_of(&expected.pod.ifname) {
        let ip = address.ip();
        segment.claim(node, port, ip)?;
        let holder = segment.holder(node, ip)?;
        let is_anothers = holder.is_some_and(|holder| holder.index != port.index);
        let is_on_a_port = neighbours.iter().any(|other| other.lies_in(Cidr::host(ip)));
        if is_anothers || (is_on_a_port && !bridge.vlan_filtering) {
            return Err(Error::conflict(format!(
                "another pod on {} has {ip} by now; recreate this one",
                bridge.name
            )));
        }
    }
    Ok(())
}

fn restore_gateways(keys: &Keys, expected: &Expected, bridge: &Link, port: &Link) -> Result<()> {
    let node = expected.node;
    let link = &vlan::gateway_link(node, keys, bridge)?;
    let result = compare::without_routers(expected, Lan { bridge, link })?;
    let missing = health::veth::missing_gateways(node, link, &result)?;
    for gateway in &missing {
        Upkeep { bridge, link }.restore(node, *gateway)?;
    }
    device::await_carrier(node, port, link, &missing)?;
    for gateway in compare::gateways_without_route(expected, link, &result)? {
        node.rtnl()?.add_route(&route_of(gateway, link))?;
    }
    health::veth::restore_forwarding(link, &result)
}

/// The route that the kernel made for the gateway address. Made like this, it also goes with that.
fn route_of(gateway: Cidr, link: &Link) -> Route {
    let mut route = Route::new(gateway.subnet().0, link.index);
    if gateway.is_ipv4() {
        route.scope = Route::LINK_SCOPE;
        route.source = Some(gateway.ip());
    } else {
        route.priority = IPV6_SUBNET_PRIORITY;
    }
    route
}
