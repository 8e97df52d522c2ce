//! Comparing the node's side of a veth pair with the result of its ADD.

use cleat_cni::{Mac, Outcome, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Family, sysctl};

use crate::driver::{Difference, Expected};
use crate::node::Node;

/// Finds the host link, and adds to `differences` what is wrong with it or that it is missing.
pub fn examine_host_link(
    expected: &Expected,
    differences: &mut Vec<Difference>,
) -> Result<Option<Link>> {
    let Some(link) = expected.pod.host_link(expected.node)? else {
        let text = format!("{} is not a veth to this node", expected.pod.ifname);
        differences.push(Difference(text));
        return Ok(None);
    };
    if !link.up || has_another_mac(&link, expected.result) {
        let name = &link.name;
        let text = format!("the host link {name} is down, or its MAC has changed");
        differences.push(Difference(text));
    }
    // Without a record, or with a backup of its settings, the pod's MTU may be so on purpose.
    let pod_mtu = expected.interface.mtu;
    if let Some(record) = expected.record
        && !record.has_settings_backup()
        && pod_mtu > link.mtu
    {
        differences.push(Difference(format!(
            "the pod's MTU {pod_mtu} is above its link's {}, so large packets are lost",
            link.mtu
        )));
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
    let held = node.rtnl()?.addresses_of(link.index)?;
    let mut differences = Vec::new();
    for gateway in result.ips.iter().filter_map(|ip| ip.gateway) {
        if !held.iter().any(|address| address.network.ip() == gateway) {
            let text = format!("{} lacks the gateway address {gateway}", link.name);
            differences.push(Difference(text));
        }
        let forwarding = sysctl::forwarding(Family::of(gateway));
        if sysctl::read(forwarding).is_ok_and(|value| value == "0") {
            let text = format!("forwarding is off: {} is 0", sysctl::dotted(forwarding));
            differences.push(Difference(text));
        }
    }
    Ok(differences)
}
