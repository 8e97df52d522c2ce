//! The VLANs of a pod's port, and the link through which the node is a VLAN's gateway.

use std::time::Duration;

use cleat_cni::Result;
use cleat_engine::attach::interface;
use cleat_engine::difference::{Difference, Part};
use cleat_engine::node::{Access, Node};
use cleat_ipam::digest;
use cleat_net::Family;
use cleat_net::rtnl::{Link, LinkChange, Veth};

use super::config::Keys;

/// The VLAN that the kernel puts a new port in.
const DEFAULT_VLAN: u16 = 1;
const UNTIL_RUNNING: Duration = Duration::from_secs(2);

/// Puts a port in the config's VLAN, untagged, and in the `tagged` ones. Where the config has only
/// a trunk, untagged frames stay in the default VLAN.
pub fn join(node: &Node, keys: &Keys, port: &Link, tagged: &[u16]) -> Result<()> {
    if keys.vlan == 0 && tagged.is_empty() {
        return Ok(());
    }
    let rtnl = node.rtnl()?;
    if !keys.preserve_default_vlan {
        let inherited = rtnl.vlans(port)?;
        if !inherited.is_empty() {
            rtnl.delete_vlans(port, &inherited)?;
        }
    }
    if !tagged.is_empty() {
        rtnl.add_tagged_vlans(port, tagged)?;
    }
    Ok(rtnl.set_native_vlan(port, keys.vlan.max(DEFAULT_VLAN))?)
}

/// Returns the link that holds the gateway addresses. Without a VLAN that is the bridge. With one
/// it is the veth `<bridge>.<VLAN>`, whose other end is a port in that VLAN.
pub fn gateway_link(node: &Node, keys: &Keys, bridge: &Link) -> Result<Link> {
    if keys.vlan == 0 {
        return Ok(bridge.clone());
    }
    let rtnl = node.rtnl()?;
    let name = keys.gateway_link();
    // It is set up last, so one that is down may be half made.
    if let Some(link) = rtnl.link(&name)?
        && link.up
    {
        return Ok(link);
    }

    let _lock = node.lock_ports_of(&bridge.name, Access::Exclusive)?;
    if rtnl.link(&name)?.is_none() {
        rtnl.add_veth(&Veth {
            name: &format!("veth{}", digest::hex(&[&name], 8)),
            mac: None,
            master: Some(bridge.index),
            mtu: Some(bridge.mtu),
            peer_name: &name,
            peer_mac: None,
            peer_namespace: None,
        })?;
    }
    let link = interface::find_new_link(rtnl, &name)?;
    if !link.up
        && link.is_veth()
        && let Some(port) = rtnl.link_at(link.peer.unwrap_or(0))?
    {
        start_gateway_link(node, keys, &link, &port)?;
    }
    Ok(link)
}

fn start_gateway_link(node: &Node, keys: &Keys, link: &Link, port: &Link) -> Result<()> {
    join(node, keys, port, &[])?;
    // A pod must not become the node's router, and the node must answer it at once.
    interface::try_to_set(Family::V6, link, "accept_ra", "0");
    interface::try_to_set(Family::V6, link, "accept_dad", "0");
    interface::try_to_set(Family::V6, port, "accept_ra", "0");

    let rtnl = node.rtnl()?;
    let mut change = LinkChange::up();
    // udev replaces a MAC that was never set, and pods would lose their gateway.
    change.mac = Some(link.mac);
    rtnl.change_link(link, &change)?;
    rtnl.wait_until(UNTIL_RUNNING, || {
        Ok(rtnl.link_at(port.index)?.is_none_or(|port| port.running))
    })?;
    Ok(())
}

/// The first of the config's VLANs that the port is not in.
pub fn first_missing(node: &Node, keys: &Keys, port: &Link) -> Result<Option<Difference>> {
    let mut wanted = keys.trunk()?;
    if keys.vlan != 0 {
        wanted.push(keys.vlan);
    }
    if wanted.is_empty() {
        return Ok(None);
    }
    let joined = node.rtnl()?.vlans(port)?;
    let missing = wanted.iter().find(|vlan| !joined.contains(vlan));
    let text = missing.map(|vlan| format!("the port {} is not in VLAN {vlan}", port.name));
    Ok(text.map(|text| Difference::lost(Part::PortOptions, text)))
}
