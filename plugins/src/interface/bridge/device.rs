//! The bridge itself: creating it, and keeping its MAC and its MTU right.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::Duration;

use cleat_cni::{Cidr, Code, Error, Mac, Result};
use cleat_engine::attach::gateway::Ledger;
use cleat_engine::attach::interface;
use cleat_engine::node::{Access, Node};
use cleat_engine::rules::bridged_traffic;
use cleat_ipam::digest;
use cleat_net::rtnl::{Link, LinkChange, NewBridge};
use cleat_net::{Errno, Family, Rtnl, Tolerate};

use super::config::Keys;
use super::former;

const UNTIL_CARRIER: Duration = Duration::from_secs(2);
/// Bits in the first byte of a MAC.
const MULTICAST: u8 = 0b01;
const LOCALLY_ADMINISTERED: u8 = 0b10;

pub struct Found {
    pub bridge: Link,
    /// Whether this call created it.
    pub created: bool,
}

/// What a new bridge gets, beyond what the keys say.
#[derive(Clone, Copy, Default)]
pub struct Wish {
    pub mtu: Option<u32>,
    pub mac: Option<Mac>,
    pub is_for_kubernetes: bool,
}

/// Several calls may do this at once.
pub fn find_or_create(node: &Node, keys: &Keys, wish: Wish) -> Result<Found> {
    let rtnl = node.rtnl()?;
    let name = keys.name();
    if let Some(bridge) = rtnl.link(name)? {
        return Ok(Found {
            bridge,
            created: false,
        });
    }
    let mac = match wish.mac {
        Some(mac) => Some(mac),
        None => former::mac(node, name)?,
    };
    let wanted = NewBridge {
        name,
        mac: mac.map_or_else(random_mac, |mac| mac.0),
        mtu: wish.mtu,
        vlan_filtering: keys.filters_vlans(),
        netfilter: needs_netfilter(node, keys, wish)?,
    };
    let created = rtnl.create_bridge(&wanted).tolerate(&[Errno::EEXIST])?;
    let Some(bridge) = rtnl.link(name)? else {
        let problem = format!("the bridge {name} vanished as it was made; try again");
        return Err(Error::new(Code::TRY_AGAIN, problem));
    };
    Ok(Found {
        bridge,
        created: created.is_some(),
    })
}

fn random_mac() -> [u8; 6] {
    let [first, a, b, c, d, e, ..] = RandomState::new().hash_one(()).to_be_bytes();
    [(first & !MULTICAST) | LOCALLY_ADMINISTERED, a, b, c, d, e]
}

/// A Service in front of a pod on the same bridge works only if the bridged replies pass through
/// NAT. But the same option would let the node's firewall cut pods off from each other.
fn needs_netfilter(node: &Node, keys: &Keys, wish: Wish) -> Result<bool> {
    let has_services = keys.is_gateway() && wish.is_for_kubernetes;
    if !has_services || !node.settings.bridge_netfilter {
        return Ok(false);
    }
    let could_be_stopped = bridged_traffic::could_be_stopped(node.nft()?);
    // In doubt the option stays off, as it does with the reference.
    Ok(node.warn_on_error(could_be_stopped) == Some(false))
}

/// Sets the bridge up, with the settings that pods need. Usually an earlier ADD has done so.
pub fn prepare(node: &Node, keys: &Keys, found: &mut Found) -> Result<()> {
    let rtnl = node.rtnl()?;
    let bridge = &mut found.bridge;
    if !bridge.is_bridge() {
        let name = keys.name();
        let problem = format!("{name} already exists but is not a bridge; choose another name");
        return Err(Error::config("bridge", problem));
    }
    // Otherwise the VLANs would keep nobody apart. The existing ports stay in VLAN 1.
    if keys.filters_vlans() && !bridge.vlan_filtering {
        rtnl.filter_vlans(bridge)?;
    }
    if keys.group_fwd_mask != 0 {
        // The bits that the admin or another list has set stay.
        let mask = rtnl.group_forward_mask(bridge)?;
        if keys.group_fwd_mask & !mask != 0 {
            rtnl.set_group_forward_mask(bridge, mask | keys.group_fwd_mask)?;
        }
    }
    let was_prepared = Ledger::load(node, bridge)?.is_some();
    let lacks_promiscuous_mode = keys.promisc_mode && !bridge.promiscuous;
    if was_prepared && bridge.up && !lacks_promiscuous_mode {
        return Ok(());
    }

    // A pod must not become the node's router.
    interface::try_to_set(Family::V6, bridge, "accept_ra", "0");
    if !bridge.up {
        // Duplicate address detection would hold back forwarding to IPv6 pods.
        interface::try_to_set(Family::V6, bridge, "accept_dad", "0");
    }
    if bridge.mac == [0; 6] {
        bridge.mac = derived_mac(node, keys.name())?;
    }
    let mut change = LinkChange::up();
    // A bridge whose MAC was never set takes that of its lowest port, and changes it as ports come
    // and go. Pods would lose their gateway each time. Setting it once ends that.
    if !was_prepared && !found.created {
        change.mac = Some(bridge.mac);
    }
    if keys.promisc_mode {
        change.promiscuous = Some(true);
    }
    rtnl.change_link(bridge, &change)?;
    Ledger::begin(node, bridge)
}

/// A MAC that is the same for every call, and different on every node.
fn derived_mac(node: &Node, bridge: &str) -> Result<[u8; 6]> {
    let [_, a, b, c, d, e, ..] = digest::of(&[&node.boot()?.id, node.identity()?, bridge]);
    Ok([LOCALLY_ADMINISTERED, a, b, c, d, e])
}

/// Undoes the creation of a bridge, unless another pod has joined it.
pub fn remove_if_unused(node: &Node, name: &str) -> Result<()> {
    let _lock = node.lock_ports_of(name, Access::Exclusive)?;
    let rtnl = node.rtnl()?;
    if let Some(bridge) = rtnl.link(name)?
        && rtnl.ports(&bridge)?.is_empty()
    {
        let forgotten = Ledger::remove(node, &bridge);
        rtnl.delete_link(&bridge)?;
        forgotten?;
    }
    Ok(())
}

/// Notes the config's MTU for the bridge, and applies it as far as the ports allow.
pub fn adopt_mtu(node: &Node, bridge: &Link, mtu: u32) -> Result<()> {
    if Ledger::load_or_empty(node, bridge)?.mtu != Some(mtu) {
        let _lock = node.lock_ports_of(&bridge.name, Access::Exclusive)?;
        let mut ledger = Ledger::load_or_empty(node, bridge)?;
        ledger.mtu = Some(mtu);
        ledger.save(node, bridge)?;
    }
    apply_mtu(node, bridge, mtu)
}

/// Gives the bridge the `wanted` MTU, or the lowest of its ports' if that is lower. The kernel
/// follows the ports by itself only until someone sets the MTU once.
pub fn apply_mtu(node: &Node, bridge: &Link, wanted: u32) -> Result<()> {
    if bridge.mtu == wanted {
        return Ok(());
    }
    // The kernel may have changed it since `bridge` was read.
    let rtnl = node.rtnl()?;
    let Some(now) = rtnl.link_at(bridge.index)? else {
        return Ok(());
    };
    if now.mtu == wanted {
        return Ok(());
    }
    let ports = rtnl.ports(bridge)?;
    let Some(lowest) = ports.iter().map(|port| port.mtu).min() else {
        return Ok(());
    };
    let possible = wanted.min(lowest);
    // With a port that is no pod's, the bridge and its MTU are the admin's.
    if possible != now.mtu && ports.iter().all(Link::is_veth) {
        let change = LinkChange {
            mtu: Some(possible),
            ..LinkChange::default()
        };
        rtnl.change_link(bridge, &change)?;
    }
    Ok(())
}

/// Waits until the node answers on its `gateways`. A bridge has carrier only once a port
/// forwards. With a spanning tree, a new port does not for many seconds, and that is not awaited.
pub fn await_carrier(
    node: &Node,
    port: &Link,
    gateway_link: &Link,
    gateways: &[Cidr],
) -> Result<()> {
    let rtnl = node.rtnl()?;
    rtnl.wait_until(UNTIL_CARRIER, || {
        let now = rtnl.link_at(gateway_link.index)?;
        Ok(now.is_none_or(|link| link.running) || is_blocked(rtnl, port)?)
    })?;
    for gateway in gateways.iter().map(|gateway| gateway.ip()) {
        if gateway.is_ipv6() && !is_blocked(rtnl, port)? {
            interface::await_local(rtnl, gateway)?;
        }
    }
    Ok(())
}

fn is_blocked(rtnl: &Rtnl, port: &Link) -> io::Result<bool> {
    let now = rtnl.link_at(port.index)?;
    Ok(now.is_none_or(|port| !port.forwarding))
}
