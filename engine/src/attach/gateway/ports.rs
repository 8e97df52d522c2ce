//! Which gateways the ports of a bridge may be using.

use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_net::rtnl::Link;

use crate::liveness::FarEnd;
use crate::node::Node;
use crate::record::Record;

/// What is known about whatever lies behind a bridge's port.
#[derive(Clone, Debug, PartialEq)]
pub enum Port {
    /// A pod of ours, by its record.
    Recorded {
        addresses: Vec<Cidr>,
        gateways: Vec<IpAddr>,
    },
    /// Any other pod, by the addresses on its interface.
    Seen(Vec<Cidr>),
    /// A pod whose addresses cannot be seen.
    Opaque,
    /// A network card, a tap or the like.
    NotAPod,
}

/// Whether some port of the bridge may still use `gateway`.
pub fn is_in_use(node: &Node, bridge: &Link, gateway: Cidr) -> Result<bool> {
    let ports = Port::all(node, bridge)?;
    Ok(ports.iter().any(|port| port.may_use(gateway)))
}

impl Port {
    /// The ports of a bridge that may need a gateway.
    pub fn all(node: &Node, bridge: &Link) -> Result<Vec<Port>> {
        let mut ports = Vec::new();
        for link in node.rtnl()?.ports(bridge)? {
            if let Some(port) = Port::of(node, bridge, &link)? {
                ports.push(port);
            }
        }
        Ok(ports)
    }

    fn of(node: &Node, bridge: &Link, link: &Link) -> Result<Option<Port>> {
        // The namespace behind it is being destroyed.
        if link.peer_nsid == Some(-1) {
            return Ok(None);
        }
        if let Some(record) = Record::of_link(node, link)?
            && record.has_host_link()
            && !record.rebuilt
            && !record.addresses.is_empty()
        {
            return Ok(Some(Port::Recorded {
                addresses: record.addresses,
                gateways: record.gateways,
            }));
        }
        Ok(match FarEnd::of(node, link)? {
            FarEnd::Dying => None,
            FarEnd::Pod(addresses) if addresses.is_empty() => Some(Port::Opaque),
            FarEnd::Pod(addresses) => Some(Port::Seen(addresses)),
            FarEnd::NoPod if leads_to_a_vlans_gateway(node, bridge, link)? => None,
            FarEnd::NoPod => Some(Port::NotAPod),
        })
    }

    /// Whether it is known to have an address in `subnet`.
    pub fn lies_in(&self, subnet: Cidr) -> bool {
        match self {
            Port::Recorded { addresses, .. } | Port::Seen(addresses) => {
                let mut addresses = addresses.iter();
                addresses.any(|address| subnet.contains(address.ip()))
            }
            Port::Opaque | Port::NotAPod => false,
        }
    }

    pub fn may_use(&self, gateway: Cidr) -> bool {
        match self {
            Port::Recorded {
                addresses,
                gateways,
            } => {
                let mut addresses = addresses.iter();
                if gateways.is_empty() {
                    return addresses.any(|address| address.subnet() == gateway.subnet());
                }
                gateways.contains(&gateway.ip())
                    && addresses.any(|address| address.prefix() == gateway.prefix())
            }
            // Its gateway is not known, and may be any that it can reach.
            Port::Seen(addresses) => addresses.iter().any(|address| address.overlaps(gateway)),
            Port::Opaque | Port::NotAPod => true,
        }
    }
}

/// The node is the gateway of a VLAN through a veth pair whose other end is `<bridge>.<VLAN>`.
pub(super) fn leads_to_a_vlans_gateway(node: &Node, bridge: &Link, port: &Link) -> Result<bool> {
    if !port.is_veth() {
        return Ok(false);
    }
    let other_end = node.rtnl()?.link_at(port.peer.unwrap_or(0))?;
    let prefix = format!("{}.", bridge.name);
    Ok(other_end.is_some_and(|link| link.name.starts_with(&prefix)))
}
