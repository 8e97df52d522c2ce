//! The MTU of the node's end of the pod's veth. A packet must fit both ends.

use cleat_cni::{Code, Error, Result};
use cleat_engine::attach::interface::LEAST_MTU_FOR_IPV6;
use cleat_engine::node::{Access, Node, Pod};
use cleat_net::rtnl::{Link, LinkChange};
use cleat_net::{Errno, Rtnl};

const LARGEST_MTU: u32 = 65535;

/// Sets the MTU of one link, at either end.
pub fn set_mtu(rtnl: &Rtnl, link: &Link, mtu: u32) -> Result<()> {
    let change = LinkChange {
        mtu: Some(mtu),
        ..LinkChange::default()
    };
    match rtnl.change_link(link, &change) {
        Err(error)
            if matches!(
                cleat_net::errno(&error),
                Some(Errno::EINVAL | Errno::ERANGE)
            ) =>
        {
            let problem = format!(
                "{mtu} is refused: {error}; use 68 to 65535 on a veth, and on other links at \
                 most the MTU of the network card"
            );
            Err(Error::config("mtu", problem).with_code(Code::IO))
        }
        changed => Ok(changed?),
    }
}

/// The MTU for the host link of a pod that has `pod_mtu`. A bridge takes the MTU of its smallest
/// port, and must keep the IPv6 gateways of other pods.
fn mtu_for(host_link: &Link, pod_mtu: u32) -> u32 {
    match host_link.master {
        Some(_) => pod_mtu.max(LEAST_MTU_FOR_IPV6),
        None => pod_mtu,
    }
}

/// Makes the host link follow the pod's MTU.
pub fn tune(node: &Node, host_link: &Link, pod_mtu: u32) -> Result<()> {
    let mtu = mtu_for(host_link, pod_mtu);
    if mtu == host_link.mtu {
        return Ok(());
    }
    let rtnl = node.rtnl()?;
    if let Some(bridge) = rtnl.link_at(host_link.master.unwrap_or(0))?
        && bridge.is_bridge()
        && bridge.mtu > mtu
    {
        hold_mtu_for_others(node, &bridge, host_link, mtu)?;
    }
    set_mtu(rtnl, host_link, mtu)
}

/// Keeps the bridge from following `port` down to `mtu`, if another port carries larger packets.
/// The kernel stops following the ports once the bridge's MTU has been changed by hand.
fn hold_mtu_for_others(node: &Node, bridge: &Link, port: &Link, mtu: u32) -> Result<()> {
    let rtnl = node.rtnl()?;
    // Without the lock, one call could read the other's intermediate value, and keep it.
    let _lock = node.lock_ports_of(&bridge.name, Access::Exclusive)?;
    let Some(bridge) = &rtnl.link_at(bridge.index)? else {
        return Ok(());
    };
    let mut ports = rtnl.ports(bridge)?.into_iter();
    if bridge.mtu <= mtu || !ports.any(|other| other.index != port.index && other.mtu > mtu) {
        return Ok(());
    }
    // A step down would also shrink the VLAN links on the bridge.
    let other = if bridge.mtu < LARGEST_MTU {
        bridge.mtu + 1
    } else {
        bridge.mtu - 1
    };
    set_mtu(rtnl, bridge, other)?;
    set_mtu(rtnl, bridge, bridge.mtu)
}

/// Gives the pod's host link the MTU that it had, if it was changed.
pub fn put_back(node: &Node, pod: &Pod, former_mtu: Option<u32>) -> Result<()> {
    if let Some(mtu) = former_mtu
        && let Some(host_link) = pod.host_link(node)?
    {
        set_mtu(node.rtnl()?, &host_link, mtu)?;
    }
    Ok(())
}

pub fn check(node: &Node, pod: &Pod, pod_mtu: u32) -> Result<()> {
    if let Some(host_link) = pod.host_link(node)?
        && host_link.mtu != mtu_for(&host_link, pod_mtu)
    {
        return Err(Error::mismatch(format!(
            "the pod's MTU is {pod_mtu}, and its host link {} has {}",
            host_link.name, host_link.mtu
        )));
    }
    Ok(())
}
