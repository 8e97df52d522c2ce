//! Where a bridge, or a pod's port on it, differs from the config.

use cleat_cni::{Mac, Outcome, Result};
use cleat_engine::attach::gateway::{Holder, Lan};
use cleat_engine::driver::{Difference, Expected};
use cleat_engine::health;
use cleat_net::rtnl::Link;

use super::config::Keys;
use super::{advertisements, vlan};

pub fn differences(keys: &Keys, expected: &Expected) -> Result<Vec<Difference>> {
    let name = keys.name();
    let bridge = expected.node.rtnl()?.link(name)?;
    let Some(bridge) = bridge.filter(|link| link.is_bridge() && link.up) else {
        let text = format!("the bridge {name} is missing or down");
        return Ok(vec![Difference(text)]);
    };
    let mut differences = Vec::new();
    let Some(port) = health::veth::examine_host_link(expected, &mut differences)? else {
        return Ok(differences);
    };
    if port.master != Some(bridge.index) {
        let text = format!("the pod's link {} is not a port of {name}", port.name);
        differences.push(Difference(text));
        return Ok(differences);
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
        ("hairpinMode", keys.hairpin_mode, port.hairpin),
        ("portIsolation", keys.port_isolation, port.isolated),
        ("promiscMode", keys.promisc_mode, bridge.promiscuous),
    ];
    let mut differences = Vec::new();
    for (key, is_wanted, is_on) in modes {
        if is_wanted && !is_on {
            differences.push(Difference(format!(
                "{key} is set, but is off on {} or its port {}",
                keys.name(),
                port.name
            )));
        }
    }
    differences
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
    Ok(Some(Difference(text)))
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
        differences.push(Difference(text));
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
        }
        None => {
            let text = format!("the gateway link {} is missing", keys.gateway_link());
            differences.push(Difference(text));
        }
    }
    Ok(differences)
}

/// The result, without the gateways that are a router's and not the node's.
fn without_routers(expected: &Expected, lan: Lan) -> Result<Outcome> {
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
