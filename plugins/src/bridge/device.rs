//! The bridge itself: creating it, and keeping its MAC and MTU right.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use cleat_cni::{Code, Error, Outcome, Result};
use cleat_net::rtnl::{Link, LinkChange};
use cleat_net::{Errno, Family, Tolerate, iptables, sysctl};

use super::config::Keys;
use super::ledger::Ledger;
use crate::Node;
use crate::wire::{self, Wiring};

const UNTIL_CARRIER: Duration = Duration::from_secs(2);

fn random_mac() -> [u8; 6] {
    let [first, a, b, c, d, e, ..] = RandomState::new().hash_one(()).to_be_bytes();
    [first & 0xfc | 2, a, b, c, d, e]
}

/// Returns the bridge, up. Several calls may do this at once.
pub fn ensure(wiring: &Wiring, keys: &Keys, created: &mut bool) -> Result<Link> {
    let (node, name) = (wiring.node, keys.name());
    let rtnl = node.rtnl()?;
    let mut found = rtnl.link(name)?;
    if found.is_none() {
        let settings = LinkChange {
            mac: Some(random_mac()),
            mtu: wiring.keys.mtu(),
            ..LinkChange::default()
        };
        *created = rtnl
            .add_bridge(
                name,
                &settings,
                keys.filters_vlans(),
                wants_netfilter(wiring, keys)?,
            )
            .tolerate(&[Errno::EEXIST])?
            .is_some();
        found = rtnl.link(name)?;
    }
    let mut bridge = found.ok_or_else(|| {
        Error::new(
            Code::TRY_AGAIN,
            format!("the bridge {name} vanished as it was made; try again"),
        )
    })?;
    if !bridge.is_bridge() {
        return Err(Error::config(
            "bridge",
            format!("{name} already exists but is not a bridge; choose another name"),
        ));
    }
    if keys.filters_vlans() && !bridge.vlan_filtering {
        // Otherwise the VLANs would be configured and keep nobody apart. Existing ports stay in VLAN 1.
        rtnl.filter_vlans(&bridge)?;
    }
    let known = Ledger::load(node, &bridge)?.is_some();
    if !known || !bridge.up || (keys.promisc_mode && !bridge.promiscuous) {
        // A pod must not be the node's router. Duplicate detection would hold back forwarding to IPv6 pods.
        let settings = if bridge.up {
            &["accept_ra"][..]
        } else {
            &["accept_ra", "accept_dad"]
        };
        settings.iter().for_each(|setting| {
            drop(sysctl::write(
                &sysctl::of_link(Family::V6, name, setting),
                "0",
            ))
        });
        // A bridge that was never given a MAC takes its lowest port's, and pods would lose their gateway.
        if bridge.mac == [0; 6] {
            // The same for every call that finds it so, and different on every node.
            let [_, a, b, c, d, e, ..] =
                cleat_ipam::digest::of(&[&node.boot()?.id, node.identity()?, name]);
            bridge.mac = [2, a, b, c, d, e];
        }
        let mac = (!known && !*created).then_some(bridge.mac);
        rtnl.change_link(
            &bridge,
            &LinkChange {
                mac,
                promiscuous: keys.promisc_mode.then_some(true),
                ..LinkChange::up()
            },
        )?;
        Ledger::begin(node, &bridge)?;
    }
    Ok(bridge)
}

/// A service address in front of a pod on the same bridge works only if bridged replies meet NAT. Where
/// FORWARD drops by default, the same option would cut pods off from each other.
fn wants_netfilter(wiring: &Wiring, keys: &Keys) -> Result<bool> {
    if !(wiring.node.settings.bridge_netfilter
        && keys.is_gateway()
        && wiring.call.env.args.is_kubernetes())
    {
        return Ok(false);
    }
    let nft = wiring.node.nft()?;
    Ok(Family::BOTH.iter().all(|family| {
        iptables::flavours_dropping_forwarded(nft, *family)
            .is_ok_and(|dropping| dropping.is_empty())
    }))
}

/// Undoes the creation of a bridge, unless another pod has joined it.
pub fn remove_if_unused(node: &Node, name: &str) -> Result<()> {
    let (_lock, rtnl) = (node.lock_bridge(name, true)?, node.rtnl()?);
    match rtnl.link(name)? {
        Some(bridge) if rtnl.ports(&bridge)?.is_empty() => {
            Ledger::remove(node, &bridge).and(Ok(rtnl.delete_link(&bridge)?))
        }
        _ => Ok(()),
    }
}

/// Gives the bridge the config's MTU, or as much of it as its ports allow. The kernel does this by itself
/// only until someone sets the MTU once.
pub fn follow_mtu(node: &Node, bridge: &Link, wanted: Option<u32>) -> Result<()> {
    let Some(wanted) = wanted else { return Ok(()) };
    if Ledger::load(node, bridge)?.is_none_or(|ledger| ledger.mtu != Some(wanted)) {
        let _lock = node.lock_bridge(&bridge.name, true)?;
        Ledger {
            mtu: Some(wanted),
            ..Ledger::load(node, bridge)?.unwrap_or_default()
        }
        .save(node, bridge)?;
    }
    apply_mtu(node, bridge, wanted)
}

pub fn apply_mtu(node: &Node, bridge: &Link, wanted: u32) -> Result<()> {
    let rtnl = node.rtnl()?;
    let Some(now) = (bridge.mtu != wanted)
        .then(|| rtnl.link_at(bridge.index))
        .transpose()?
        .flatten()
        .filter(|now| now.mtu != wanted)
    else {
        return Ok(());
    };
    let ports = rtnl.ports(bridge)?;
    let possible = ports.iter().map(|port| port.mtu).fold(wanted, u32::min);
    // With a port that is no pod's, the bridge is the admin's.
    if possible != now.mtu && !ports.is_empty() && ports.iter().all(Link::is_veth) {
        rtnl.change_link(
            bridge,
            &LinkChange {
                mtu: Some(possible),
                ..LinkChange::default()
            },
        )?;
    }
    Ok(())
}

/// Waits until the bridge, which has carrier once a port forwards, answers for the pod's gateways. With a
/// spanning tree the port does not forward for many seconds, and that is not waited for.
pub fn await_carrier(
    node: &Node,
    port: &Link,
    gateway_link: &Link,
    outcome: &Outcome,
) -> Result<()> {
    let rtnl = node.rtnl()?;
    let blocked = || {
        Ok::<_, std::io::Error>(
            rtnl.link_at(port.index)?
                .is_none_or(|port| !port.forwarding),
        )
    };
    rtnl.wait_until(UNTIL_CARRIER, || {
        Ok(rtnl
            .link_at(gateway_link.index)?
            .is_none_or(|link| link.running)
            || blocked()?)
    })?;
    for gateway in outcome
        .ips
        .iter()
        .filter_map(|ip| ip.gateway)
        .filter(IpAddr::is_ipv6)
    {
        if !blocked()? {
            wire::wait_until_local(rtnl, gateway)?;
        }
    }
    Ok(())
}
