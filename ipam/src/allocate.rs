//! Choosing a pod's addresses, and leasing them.

use std::collections::HashSet;
use std::net::IpAddr;

use cleat_cni::{Attachment, IpConfig, Result};

use crate::config::HostLocal;
use crate::leases::Store;
use crate::witness::Witness;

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

/// Leases one address from each range set, or none at all.
///
/// `in_use` says whether an address is held by something that has no lease for it.
pub fn allocate(
    store: &mut Store,
    config: &HostLocal,
    owner: &Attachment,
    witness: &Witness,
    mut in_use: impl FnMut(IpAddr) -> Result<bool>,
) -> Result<Result<Vec<IpConfig>, Blocked>> {
    for lease in store.owned_by(owner)? {
        if config.ranges().any(|range| range.contains(lease.ip)) {
            return Ok(Err(Blocked::Repeated(lease.ip)));
        }
    }
    let last_reserved = |index| store.last_reserved(index);
    let is_free = |ip| Ok(!store.is_leased(ip)? && !in_use(ip)?);
    let chosen = match choose(config, last_reserved, is_free)? {
        Ok(chosen) => chosen,
        Err(blocked) => return Ok(Err(blocked)),
    };
    let ips: Vec<IpAddr> = chosen.iter().map(|ip| ip.address.ip()).collect();
    store.lease(&ips, owner, witness)?;
    Ok(Ok(chosen))
}

/// Chooses one address from each range set: the requested one, or else the next free one after
/// `last_reserved(index of the set)`. Nothing is leased.
pub fn choose(
    config: &HostLocal,
    last_reserved: impl Fn(usize) -> Option<IpAddr>,
    mut is_free: impl FnMut(IpAddr) -> Result<bool>,
) -> Result<Result<Vec<IpConfig>, Blocked>> {
    // Ranges may share a subnet, so one range's gateway can lie in another.
    let gateways: HashSet<IpAddr> = config.ranges().map(|range| range.gateway).collect();
    let mut chosen = Vec::new();
    for (index, (set, requested)) in config.sets.iter().zip(&config.requested).enumerate() {
        let found = match *requested {
            Some(ip) => first_usable([ip], &gateways, &mut is_free)?,
            None => first_usable(set.after(last_reserved(index)), &gateways, &mut is_free)?,
        };
        let blocked = match *requested {
            Some(ip) => Blocked::Taken(ip),
            None => Blocked::Full(index),
        };
        let Some(ip) = found else {
            return Ok(Err(blocked));
        };
        let Some(range) = set.range_of(ip) else {
            return Ok(Err(blocked));
        };
        chosen.push(IpConfig {
            interface: None,
            address: range.subnet.with_ip(ip),
            gateway: Some(range.gateway),
        });
    }
    Ok(Ok(chosen))
}

/// The first of the candidates that is no gateway and is free.
fn first_usable(
    candidates: impl IntoIterator<Item = IpAddr>,
    gateways: &HashSet<IpAddr>,
    is_free: &mut impl FnMut(IpAddr) -> Result<bool>,
) -> Result<Option<IpAddr>> {
    for ip in candidates {
        if !gateways.contains(&ip) && is_free(ip)? {
            return Ok(Some(ip));
        }
    }
    Ok(None)
}
