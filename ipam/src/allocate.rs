//! Choosing a pod's addresses, and reserving them.

use std::net::IpAddr;

use cleat_cni::{Attachment, IpConfig, Result};

use crate::store::Store;
use crate::{HostLocal, Origin};

/// Why no addresses can be given now.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocked {
    /// The range set with this index has no free address.
    Full(usize),
    /// The requested address is not free.
    Taken(IpAddr),
    /// The caller already has this address.
    Repeated(IpAddr),
}

/// One address from each range set: the requested one, or the next free one after `last(index)`.
pub fn choose(
    config: &HostLocal,
    last: impl Fn(usize) -> Option<IpAddr>,
    mut free: impl FnMut(IpAddr) -> Result<bool>,
) -> Result<Result<Vec<IpConfig>, Blocked>> {
    let mut chosen = Vec::new();
    // Ranges may share a subnet, so one range's gateway can lie in another.
    let gateways: std::collections::HashSet<IpAddr> =
        config.ranges().map(|range| range.gateway).collect();
    let mut usable = |ip| -> Result<bool> { Ok(!gateways.contains(&ip) && free(ip)?) };
    for (index, (set, requested)) in config.sets.iter().zip(&config.requested).enumerate() {
        let mut keep = |ip| usable(ip).map(|usable| usable.then_some(ip)).transpose();
        let found = match requested {
            Some(ip) => keep(*ip),
            None => set.after(last(index)).find_map(keep),
        };
        let Some((ip, range)) = found
            .transpose()?
            .and_then(|ip| Some((ip, set.range_of(ip)?)))
        else {
            return Ok(Err(requested.map_or(Blocked::Full(index), Blocked::Taken)));
        };
        chosen.push(IpConfig {
            interface: None,
            address: range.subnet.with_ip(ip),
            gateway: Some(range.gateway),
        });
    }
    Ok(Ok(chosen))
}

/// Leases one address from each range set, or none. `in_use` knows addresses that are held without a lease.
pub fn reserve(
    store: &mut Store,
    config: &HostLocal,
    owner: &Attachment,
    origin: &Origin,
    mut in_use: impl FnMut(IpAddr) -> Result<bool>,
) -> Result<Result<Vec<IpConfig>, Blocked>> {
    let earlier = store.owned_by(owner)?;
    if let Some(lease) = earlier
        .iter()
        .find(|lease| config.ranges().any(|range| range.contains(lease.ip)))
    {
        return Ok(Err(Blocked::Repeated(lease.ip)));
    }
    let chosen = choose(
        config,
        |index| store.last_reserved(index),
        |ip| Ok(!store.is_leased(ip)? && !in_use(ip)?),
    )?;
    if let Ok(ips) = &chosen {
        store.lease(
            &ips.iter().map(|ip| ip.address.ip()).collect::<Vec<_>>(),
            owner,
            origin,
        )?;
    }
    Ok(chosen)
}
