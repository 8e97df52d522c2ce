//! Knowing that no host on a bridge can remember another MAC for a new pod's address.
//!
//! Announcing an address costs a broadcast to every pod. A store gives its addresses out in rising
//! order, so on a bridge that we have made none is used twice until the range wraps round. The
//! frontier is the highest address so far. Anything else that happens ends it, for the bridge's life.

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{IpConfig, Result};
use cleat_ipam::digest;

use crate::node::Node;

#[derive(Clone, Copy)]
struct Frontier {
    bridge: u32,
    /// It is 0 until the first pod has an address.
    highest: u32,
    /// A digest of the store's path.
    store: u64,
}

impl Frontier {
    fn load(node: &Node, bridge: u32) -> Result<Option<Frontier>> {
        let (both, store) = node.hints()?.frontier(bridge as u8)?;
        let frontier = Frontier {
            bridge: (both >> u32::BITS) as u32,
            highest: both as u32,
            store,
        };
        Ok(Some(frontier).filter(|it| bridge != 0 && it.bridge == bridge))
    }

    fn save(self, node: &Node) -> Result<()> {
        let both = u64::from(self.bridge) << u32::BITS | u64::from(self.highest);
        node.hints()?
            .set_frontier(self.bridge as u8, both, self.store)
    }
}

/// For the call that has just created the bridge with this index.
pub fn begin(node: &Node, bridge: u32) -> Result<()> {
    let frontier = Frontier {
        bridge,
        highest: 0,
        store: 0,
    };
    frontier.save(node)
}

/// Whether every IPv4 address that a pod has been given on the bridge was new there.
pub fn holds(node: &Node, bridge: u32) -> Result<bool> {
    Ok(Frontier::load(node, bridge)?.is_some())
}

/// For addresses that have just been leased. The caller holds the store's lock.
pub(super) fn advance(node: &Node, bridge: u32, store: &Path, ips: &[IpConfig]) -> Result<()> {
    let Some(frontier) = Frontier::load(node, bridge)? else {
        return Ok(());
    };
    let digest = digest::of(&[&store.to_string_lossy()]);
    let store = u64::from_be_bytes(digest.first_chunk().copied().unwrap_or_default());
    let addresses: Vec<IpAddr> = ips.iter().map(|ip| ip.address.ip()).collect();
    let is_first = frontier.highest == 0;
    // After a gap, a build that keeps no frontier may have been round the range.
    let is_next = |ip: u32| frontier.store == store && Some(ip) == frontier.highest.checked_add(1);
    match addresses[..] {
        [IpAddr::V4(ip)] if is_first || is_next(ip.to_bits()) => {
            let highest = ip.to_bits();
            Frontier {
                bridge,
                highest,
                store,
            }
            .save(node)
        }
        _ => end(node, bridge),
    }
}

/// For a store that is new, or that someone else has changed. That is usual only for the first pod.
pub(super) fn doubt(node: &Node, bridge: u32) -> Result<()> {
    match Frontier::load(node, bridge)? {
        Some(frontier) if frontier.highest != 0 => end(node, bridge),
        _ => Ok(()),
    }
}

pub(super) fn end(node: &Node, bridge: u32) -> Result<()> {
    if holds(node, bridge)? {
        node.hints()?.set_frontier(bridge as u8, 0, 0)?;
    }
    Ok(())
}
