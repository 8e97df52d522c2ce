//! Where a bridge, or a pod's port on it, differs from the config.

use cleat_cni::{Cidr, Mac, Outcome, Result, text};
use cleat_engine::attach::gateway::{Holder, Lan};
use cleat_engine::difference::{Difference, Part};
use cleat_engine::driver::Expected;
use cleat_engine::health;
use cleat_net::rtnl::Link;

use super::config::Keys;
use super::{advertisements, former, vlan};

pub fn differences(keys: &Keys, expected: &Expected) -> Result<Vec<Difference>> {
    let name = keys.name();
    let bridge = expected.node.rtnl()?.link(name)?;
    let Some(bridge) = bridge.filter(Link::is_bridge) else {
        return Ok(vec![missing_bridge(keys, expected)?]);
    };
    if !bridge.up {
        let text = format!("the bridge {name} is down");
        let remedy = format!("ip link set {} up", text::shell_word(name));
        return Ok(vec![Difference::for_the_operator(
            Part::BridgeState,
            text,
            &remedy,
        )]);
    }
    let mut differences = Vec::new();
    let Some(port) = health::veth::examine_host_link(expected, &mut differences)? else {
        return Ok(differences);
    };
    if port.master != Some(bridge.index) {
        let text = format!("the pod's link {} is not a port of {name}", port.name);
        differences.push(Difference::lost(Part::HostLink, text));
        return Ok(differences);
    }
    if port.running && !port.forwarding {
        let text = format!("the port {} does not forward", port.name);
        let remedy = format!(
            "wait for the spanning tree of {name}; if it has none: bridge link set dev {} state 3",
            text::shell_word(&port.name)
        );
        differences.push(Difference::for_the_operator(Part::PortState, text, &remedy));
    }
    differences.extend(missing_modes(keys, &bridge, &port));
    differences.extend(missing_groups(keys, expected, &bridge)?);
    if keys.accept_ra == Some(false) {
        differences.extend(advertisements::difference(expected.pod)?);
    }
    differences.extend(vlan::first_missing(expected.node, keys, &port)?);
    if keys.is_gateway() {
        differences.extend(of_gateway(keys, expected, &bridge)?);
    }
    Ok(differences)
}

fn missing_modes(keys: &Keys, bridge: &Link, port: &Link) -> Vec<Difference> {
    let modes = [
        (
            Part::Hairpin,
            "hairpinMode",
            keys.hairpin_mode,
            port.hairpin,
        ),
        (
            Part::PortOptions,
            "portIsolation",
            keys.port_isolation,
            port.isolated,
        ),
        (
            Part::PortOptions,
            "promiscMode",
            keys.promisc_mode,
            bridge.promiscuous,
        ),
    ];
    let mut differences = Vec::new();
    for (part, key, is_wanted, is_on) in modes {
        if is_wanted && !is_on {
            differences.push(Difference::lost(
                part,
                format!(
                    "{key} is set, but is off on {} or its port {}",
                    keys.name(),
                    port.name
                ),
            ));
        }
    }
    differences
}

fn missing_bridge(keys: &Keys, expected: &Expected) -> Result<Difference> {
    let text = format!("the bridge {} is missing", keys.name());
    if expected.host_link.is_some_and(|port| port.master.is_some()) {
        // It has only been renamed.
        return Ok(Difference::changed(Part::Bridge, text));
    }
    if former::led_to_a_router(keys, expected)? {
        let remedy = "make the bridge again, with its uplink; then `cleat doctor --fix` joins the pods to it";
        return Ok(Difference::for_the_operator(Part::Bridge, text, remedy));
    }
    Ok(Difference::lost(Part::Bridge, text))
}

fn missing_groups(keys: &Keys, expected: &Expected, bridge: &Link) -> Result<Option<Difference>> {
    let wanted = keys.group_fwd_mask;
    if wanted == 0 {
        return Ok(None);
    }
    let mask = expected.node.rtnl()?.group_forward_mask(bridge)?;
    if wanted & !mask == 0 {
        return Ok(None);
    }
    let text = format!("groupFwdMask is {wanted}, but {} has {mask}", bridge.name);
    Ok(Some(Difference::lost(Part::PortOptions, text)))
}

fn of_gateway(keys: &Keys, expected: &Expected, bridge: &Link) -> Result<Vec<Difference>> {
    let name = keys.name();
    let mut differences = Vec::new();
    // Without a VLAN, pods know their gateway by the bridge's own MAC.
    let mac = Mac(bridge.mac);
    let mut interfaces = expected.result.interfaces.iter();
    if keys.vlan == 0
        && let Some(listed) = interfaces.find(|listed| listed.name == name)
        && let Some(listed_mac) = &listed.mac
        && listed_mac.parse() != Ok(mac)
    {
        let text = format!("the MAC of the bridge {name} is {mac}, not {listed_mac}");
        differences.push(Difference::changed(Part::Bridge, text));
    }
    let node = expected.node;
    match node.rtnl()?.link(&keys.gateway_link())? {
        Some(link) => {
            let lan = Lan {
                bridge,
                link: &link,
            };
            let result = without_routers(expected, lan)?;
            differences.extend(health::veth::gateway_differences(node, &link, &result)?);
            for gateway in gateways_without_route(expected, &link, &result)? {
                let text = format!(
                    "the node has no route to {} through {}",
                    gateway.subnet(),
                    link.name
                );
                differences.push(Difference::lost(Part::NodeRoute, text));
            }
        }
        None => {
            let text = format!("the gateway link {} is missing", keys.gateway_link());
            differences.push(Difference::lost(Part::Gateway, text));
        }
    }
    Ok(differences)
}

/// The gateways that `link` has, although the node has no route to the pod through it.
pub fn gateways_without_route(
    expected: &Expected,
    link: &Link,
    result: &Outcome,
) -> Result<Vec<Cidr>> {
    let node = expected.node;
    let missing = health::veth::missing_gateways(node, link, result)?;
    let mut gateways = Vec::new();
    for ip in &result.ips {
        let Some(gateway) = ip.gateway.map(|gateway| ip.address.with_ip(gateway)) else {
            continue;
        };
        if ip.address.contains(gateway.ip())
            && !missing.contains(&gateway)
            && !health::veth::has_route_through(node, link, ip.address.ip())?
        {
            gateways.push(gateway);
        }
    }
    Ok(gateways)
}

/// The result, without the gateways that are a router's and not the node's.
pub fn without_routers(expected: &Expected, lan: Lan) -> Result<Outcome> {
    let mut result = expected.result.clone();
    for ip in &mut result.ips {
        if let Some(gateway) = ip.gateway
            && lan.holder_of(expected.node, gateway)? == Holder::Router
        {
            ip.gateway = None;
        }
    }
    Ok(result)
}
