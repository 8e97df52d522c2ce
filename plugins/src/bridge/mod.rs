//! `bridge`: a veth pair from the pod to a Linux bridge, which may also be the pod's gateway.

pub mod config;
mod device;
mod gateways;
mod ledger;
mod retire;
pub(crate) mod rivals;
pub mod upkeep;
mod vlan;

use cleat_cni::{Call, Error, Mac, Outcome, Result, Route, json};
use cleat_net::rtnl::Link;
use cleat_net::{Family, sysctl};

use config::Keys;
use gateways::Gateways;
pub use gateways::after_departure;

use crate::attachment::Wire;
use crate::attachment::claim::Segment;
use crate::attachment::teardown::LinkKind;
use crate::wire::{self, Interface, Ipam, Wiring};
use crate::{Node, Plugin};

pub static PLUGIN: Plugin = Plugin {
    name: "bridge",
    restored: false,
    keys: || [json::keys_of::<Keys>(), json::keys_of::<wire::Keys>()].concat(),
    add,
    del: |node, call| wire::del(node, call, LinkKind::Bridged(&config::name(call))),
    check,
    gc: |node, call| wire::gc(node, call, LinkKind::Bridged(&config::name(call))),
    status,
};

fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let (keys, mac, ipam) = (
        Keys::read(call)?,
        config::requested_mac(call)?,
        Ipam::read(call)?,
    );
    if keys.disable_container_interface && !matches!(ipam, Ipam::None) {
        return Err(Error::config(
            "disableContainerInterface",
            "cannot be used with ipam; remove one of them",
        ));
    }
    let wire = Wire {
        bridge: Some(keys.name().into()),
        gateway_link: Some(keys.gateway_link()),
        ..Wire::default()
    };
    let mut created = false;
    let outcome = wire::add(node, call, wire, ipam, |wiring| {
        let lock = node.lock_bridge(keys.name(), false)?;
        let bridge = device::ensure(wiring, &keys, &mut created)?;
        let port = wiring.plug(Some(&bridge), mac)?;
        drop(lock);
        attach(wiring, &keys, &bridge, &port)
    });
    if outcome.is_err() && created {
        node.in_passing(device::remove_if_unused(node, keys.name()));
    }
    outcome
}

fn attach(wiring: &mut Wiring, keys: &Keys, bridge: &Link, port: &Link) -> Result<Outcome> {
    let node = wiring.node;
    configure_port(node, keys, port)?;
    let gateway_link = (keys.is_gateway() && !matches!(wiring.ipam, Ipam::None))
        .then(|| vlan::gateway_link(node, keys, bridge))
        .transpose()?;
    let gateways = gateway_link
        .as_ref()
        .map(|link| Gateways::survey(wiring, bridge, link))
        .transpose()?;
    let node_link = gateway_link
        .as_ref()
        .or((keys.vlan == 0).then_some(bridge))
        .map_or(0, |link| link.index);
    let segment = Segment {
        bridge: bridge.index,
        vlan: keys.vlan,
        node_link,
    };
    let mut outcome = wiring.get_addresses(port, segment)?;
    add_default_gateways(keys, &mut outcome);
    let spoof_guard = keys
        .macspoofchk
        .then(|| wiring.pod.interface())
        .transpose()?
        .map(|link| Mac(link.mac));
    wiring.add_rules(&outcome, spoof_guard)?;
    if let Some((gateways, link)) = gateways.zip(gateway_link.as_ref()) {
        let unclaimed = |gateway| segment.await_free(node, gateway, port, "choose another gateway");
        gateways.converge(wiring, &outcome, keys.force_address, unclaimed)?;
        outcome
            .ips
            .iter()
            .try_for_each(|ip| rivals::take_address(node, link, ip.address))?;
        wiring.enable_forwarding()?;
    }
    device::follow_mtu(node, bridge, wiring.keys.mtu())?;
    let interface = Interface::of(&wiring.pod)?;
    if !keys.disable_container_interface {
        interface.bring_up(&outcome, keys.enabledad)?;
        interface.await_ready(node.rtnl()?, &[port], &outcome)?;
        gateway_link
            .iter()
            .try_for_each(|link| device::await_carrier(node, port, link, &outcome))?;
        interface.add_routes(&outcome)?;
        interface.announce()?;
    }
    outcome.interfaces = vec![
        Interface::describe(bridge),
        Interface::describe(port),
        interface.described(),
    ];
    outcome.interfaces.extend(
        gateway_link
            .iter()
            .filter(|_| keys.vlan != 0)
            .map(Interface::describe),
    );
    wiring.finish(port, outcome)
}

fn configure_port(node: &Node, keys: &Keys, port: &Link) -> Result<()> {
    // A port needs no address of its own. With IPv6 on, it would obey a pod's router advertisements, and
    // each port's routes would slow the next ADD. This fails only without IPv6, or a writable /proc/sys.
    let _ = sysctl::write(
        &sysctl::of_link(Family::V6, &port.name, "disable_ipv6"),
        "1",
    );
    if keys.hairpin_mode || keys.port_isolation {
        node.rtnl()?
            .set_port_modes(port, keys.hairpin_mode, keys.port_isolation)?;
    }
    vlan::join(
        node,
        port,
        keys.vlan,
        &keys.trunk()?,
        keys.preserve_default_vlan,
    )
}

/// Fills in the gateways that the IPAM left out, and the default routes.
fn add_default_gateways(keys: &Keys, outcome: &mut Outcome) {
    for ip in &mut outcome.ips {
        ip.interface = Some(2);
        ip.gateway = ip.gateway.or(keys.is_gateway().then(|| ip.address.first()));
        let default = ip.address.everything();
        if keys.is_default_gateway
            && !outcome
                .routes
                .iter()
                .any(|route| route.dst == default && route.gw.is_some())
        {
            outcome.routes.push(Route::new(default, ip.gateway));
        }
    }
}

fn check(node: &Node, call: &Call) -> Result<()> {
    let (keys, previous) = (Keys::read(call)?, call.required_previous()?);
    let (rtnl, name, differs) = (node.rtnl()?, keys.name(), |difference: String| {
        Err(Error::mismatch(difference))
    });
    let Some(bridge) = rtnl.link(name)?.filter(|link| link.is_bridge() && link.up) else {
        return differs(format!("the bridge {name} is missing or down"));
    };
    let port = wire::check(
        node,
        call,
        &previous,
        keys.macspoofchk,
        !keys.disable_container_interface,
    )?;
    if port.master != Some(bridge.index) {
        return differs(format!(
            "the pod's link {} is not a port of {name}",
            port.name
        ));
    }
    let modes = [
        ("hairpinMode", keys.hairpin_mode, port.hairpin),
        ("portIsolation", keys.port_isolation, port.isolated),
        ("promiscMode", keys.promisc_mode, bridge.promiscuous),
    ];
    if let Some((key, ..)) = modes.iter().find(|(_, wanted, found)| *wanted && !found) {
        return differs(format!(
            "{key} is set, but is off on {name} or its port {}",
            port.name
        ));
    }
    vlan::check(node, &keys, &port)?;
    if !keys.is_gateway() {
        return Ok(());
    }
    let listed = previous
        .interfaces
        .iter()
        .find(|listed| listed.name == name)
        .and_then(|listed| listed.mac.as_ref());
    if let Some(mac) = listed.filter(|mac| keys.vlan == 0 && mac.parse() != Ok(Mac(bridge.mac))) {
        return differs(format!(
            "the MAC of the bridge {name} is {}, not {mac}",
            Mac(bridge.mac)
        ));
    }
    match rtnl.link(&keys.gateway_link())? {
        Some(link) => wire::check_gateways(node, &link, &previous),
        None => differs(format!(
            "the gateway link {} is missing",
            keys.gateway_link()
        )),
    }
}

fn status(node: &Node, call: &Call) -> Result<()> {
    let keys = Keys::read(call)?;
    // No link has the highest index, so a missing bridge has no claims.
    let bridge = node
        .rtnl()?
        .link(keys.name())?
        .map_or(u32::MAX, |bridge| bridge.index);
    let node_link = node
        .rtnl()?
        .link(&keys.gateway_link())?
        .map_or(0, |link| link.index);
    wire::status(
        node,
        call,
        Segment {
            bridge,
            vlan: keys.vlan,
            node_link,
        },
    )
}
