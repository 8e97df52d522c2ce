//! Comparing the node's side of a veth pair with the result of its ADD.

use std::net::IpAddr;

use cleat_cni::{Cidr, Mac, Outcome, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Family, sysctl};

use crate::difference::{Difference, Part};
use crate::driver::Expected;
use crate::node::Node;

pub const RECREATE: &str = "recreate the pod";

/// Returns the host link, and adds to `differences` what is wrong with it or that it is missing.
pub fn examine_host_link(
    expected: &Expected,
    differences: &mut Vec<Difference>,
) -> Result<Option<Link>> {
    let Some(link) = expected.host_link.cloned() else {
        let text = format!("{} is not a veth to this node", expected.pod.ifname);
        differences.push(Difference::for_the_operator(
            Part::Interface,
            text,
            RECREATE,
        ));
        return Ok(None);
    };
    let name = &link.name;
    if !link.up {
        let text = format!("the host link {name} is down");
        differences.push(Difference::lost(Part::HostLink, text));
    }
    if has_another_mac(&link, expected.result) {
        let text = format!("the MAC of the host link {name} has changed");
        differences.push(Difference::changed(Part::HostLink, text));
    }
    // Without a record, or with a backup of its settings, the pod's MTU may be so on purpose.
    let pod_mtu = expected.interface.mtu;
    if let Some(record) = expected.record
        && !record.has_settings_backup()
        && pod_mtu > link.mtu
    {
        let text = format!(
            "the pod's MTU {pod_mtu} is above its link's {}, so large packets are lost",
            link.mtu
        );
        // The doctor follows a packet's whole way, and names the narrowest link on it.
        differences.push(Difference::changed(Part::Mtu, text));
    }
    Ok(Some(link))
}

fn has_another_mac(link: &Link, result: &Outcome) -> bool {
    let mut interfaces = result.interfaces.iter();
    let listed = interfaces.find(|listed| listed.sandbox.is_none() && listed.name == link.name);
    match listed.and_then(|listed| listed.mac.as_ref()) {
        Some(mac) => !mac.eq_ignore_ascii_case(&Mac(link.mac).to_string()),
        None => false,
    }
}

/// `link` should hold the pod's gateways, and the node should forward their address families.
pub fn gateway_differences(node: &Node, link: &Link, result: &Outcome) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    for gateway in missing_gateways(node, link, result)? {
        let mut text = format!("{} lacks the gateway address {gateway}", link.name);
        let switch = sysctl::of_link(Family::V6, &link.name, "disable_ipv6");
        if !gateway.is_ipv4() && sysctl::read(&switch).is_ok_and(|value| value != "0") {
            text += &format!(", since {} is 1", sysctl::dotted(&switch));
        }
        differences.push(Difference::lost(Part::Gateway, text));
    }
    for setting in forwarding_that_is_off(link, result) {
        let name = sysctl::dotted(&setting);
        let text = format!("forwarding is off: {name} is 0 (`sysctl -w {name}=1` turns it on)");
        differences.push(Difference::lost(Part::Forwarding, text));
    }
    Ok(differences)
}

/// The result's gateways that `link` lacks, each with the prefix length of the pod's address.
pub fn missing_gateways(node: &Node, link: &Link, result: &Outcome) -> Result<Vec<Cidr>> {
    let held = node.rtnl()?.addresses_of(link.index)?;
    let mut missing = Vec::new();
    for ip in &result.ips {
        if let Some(gateway) = ip.gateway
            && !held.iter().any(|address| address.network.ip() == gateway)
        {
            missing.push(ip.address.with_ip(gateway));
        }
    }
    Ok(missing)
}

fn forwarding_that_is_off(link: &Link, result: &Outcome) -> Vec<String> {
    let mut off = Vec::new();
    for family in Family::BOTH {
        let mut gateways = result.ips.iter().filter_map(|ip| ip.gateway);
        if !gateways.any(|gateway| Family::of(gateway) == family) {
            continue;
        }
        let is_off = |setting: &str| sysctl::read(setting).is_ok_and(|value| value == "0");
        let of_the_node = sysctl::forwarding(family).to_owned();
        // In IPv4, the link on which a packet arrives decides. The node's setting only sets all links'.
        let deciding = match family {
            Family::V4 => sysctl::of_link(family, &link.name, "forwarding"),
            Family::V6 => of_the_node.clone(),
        };
        if is_off(&deciding) {
            off.push(if is_off(&of_the_node) {
                of_the_node
            } else {
                deciding
            });
        }
    }
    off
}

pub fn restore_forwarding(link: &Link, result: &Outcome) -> Result<()> {
    for setting in forwarding_that_is_off(link, result) {
        sysctl::write(&setting, "1")?;
    }
    Ok(())
}

/// Whether some route of the node's leads to `ip` through `link`. Another route may win over it.
pub fn has_route_through(node: &Node, link: &Link, ip: IpAddr) -> Result<bool> {
    let rtnl = node.rtnl()?;
    if rtnl
        .route_to(ip)?
        .is_some_and(|route| route.link == link.index && route.gateway.is_none())
    {
        return Ok(true);
    }
    let mut routes = rtnl.routes()?.into_iter();
    Ok(routes.any(|route| {
        let is_direct = route.gateway.is_none() && !route.local;
        is_direct && route.link == link.index && route.destination.contains(ip)
    }))
}
