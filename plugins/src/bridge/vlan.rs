//! VLANs of a pod's port, and the link through which the node is a VLAN's gateway.

use cleat_cni::{Code, Error, Result};
use cleat_ipam::digest;
use cleat_net::rtnl::{Link, LinkChange, Veth};
use cleat_net::{Family, sysctl};

use super::config::Keys;
use crate::Node;

const DEFAULT: u16 = 1;

/// Puts a port in its untagged VLAN and its tagged ones. A trunk's untagged frames stay in VLAN 1.
pub fn join(
    node: &Node,
    port: &Link,
    native: u16,
    trunk: &[u16],
    keep_default: bool,
) -> Result<()> {
    if native == 0 && trunk.is_empty() {
        return Ok(());
    }
    let rtnl = node.rtnl()?;
    let inherited = if keep_default {
        Vec::new()
    } else {
        rtnl.vlans(port)?
    };
    if !inherited.is_empty() {
        rtnl.delete_vlans(port, &inherited)?;
    }
    if !trunk.is_empty() {
        rtnl.add_vlans(port, trunk, false)?;
    }
    Ok(rtnl.add_vlans(port, &[native.max(DEFAULT)], true)?)
}

/// The link that holds the gateway addresses: the bridge, or for a VLAN a veth `<bridge>.<id>` into it.
pub fn gateway_link(node: &Node, keys: &Keys, bridge: &Link) -> Result<Link> {
    let (rtnl, name) = (node.rtnl()?, keys.gateway_link());
    if let Some(link) = if keys.vlan == 0 {
        Some(bridge.clone())
    } else {
        rtnl.link(&name)?.filter(|link| link.up)
    } {
        return Ok(link);
    }
    let _lock = node.lock_bridge(&bridge.name, true)?;
    if rtnl.link(&name)?.is_none() {
        let port = format!("veth{}", digest::hex(&[&name], 8));
        let (master, mtu) = (Some(bridge.index), Some(bridge.mtu));
        rtnl.add_veth(&Veth {
            name: &port,
            mac: None,
            master,
            mtu,
            peer_name: &name,
            peer_mac: None,
            peer_namespace: None,
        })?;
    }
    let link = rtnl.link(&name)?.ok_or_else(|| {
        Error::new(
            Code::TRY_AGAIN,
            format!("{name} vanished as it was made; try again"),
        )
    })?;
    // Bringing it up comes last, so a link that is down may be half made.
    if let Some(port) = link
        .peer
        .filter(|_| !link.up && link.is_veth())
        .map(|index| rtnl.link_at(index))
        .transpose()?
        .flatten()
    {
        join(node, &port, keys.vlan, &[], keys.preserve_default_vlan)?;
        for (link, setting) in [
            (&link, "accept_ra"),
            (&link, "accept_dad"),
            (&port, "accept_ra"),
        ] {
            let _ = sysctl::write(&sysctl::of_link(Family::V6, &link.name, setting), "0");
        }
        rtnl.change_link(
            &link,
            &LinkChange {
                mac: Some(link.mac),
                ..LinkChange::up()
            },
        )?;
        rtnl.wait_until(std::time::Duration::from_secs(2), || {
            Ok(rtnl.link_at(port.index)?.is_none_or(|port| port.running))
        })?;
    }
    Ok(link)
}

pub fn check(node: &Node, keys: &Keys, port: &Link) -> Result<()> {
    let wanted: Vec<u16> = keys
        .trunk()?
        .into_iter()
        .chain(Some(keys.vlan).filter(|vlan| *vlan != 0))
        .collect();
    let joined = if wanted.is_empty() {
        Vec::new()
    } else {
        node.rtnl()?.vlans(port)?
    };
    match wanted.iter().find(|vlan| !joined.contains(vlan)) {
        Some(vlan) => Err(Error::mismatch(format!(
            "the port {} is not in VLAN {vlan}",
            port.name
        ))),
        None => Ok(()),
    }
}
