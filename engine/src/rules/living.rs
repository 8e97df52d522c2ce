//! The records whose rules belong in the kernel, and their order of precedence.

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{NetworkName, Result};
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::Witness;

use crate::liveness::{self, Census, FarEnd, Life, nsid};
use crate::node::cache::Cached;
use crate::node::{Hint, Node};
use crate::record::Record;
use crate::record::names::is_the_references_name;

/// The records that have rules and are still attached, in order of precedence.
pub fn records(node: &Node) -> Result<Vec<Record>> {
    Ok(among(node, Record::all(node)?))
}

pub fn among(node: &Node, mut records: Vec<Record>) -> Vec<Record> {
    records.retain(|record| record.has_rules() && is_attached(node, record));
    sort_by_precedence(&mut records);
    records
}

/// Whether the pod may still have the recorded interface. After another suite's DEL it has not,
/// although its record is left and its namespace may linger.
pub fn is_attached(node: &Node, record: &Record) -> bool {
    has_interface(node, record).unwrap_or(true)
}

fn has_interface(node: &Node, record: &Record) -> Result<bool> {
    if record.has_host_link() {
        let Some(link) = record.tag().host_link(node)? else {
            return Ok(false);
        };
        if liveness::is_of_later_pod(node, &link, record)? {
            // The next call rebuilds the record.
            node.warn_on_error(node.hints().and_then(|hints| hints.set(Hint::Recovered, 0)));
            return Ok(false);
        }
        return Ok(true);
    }
    if liveness::of_record(node, record).is_dead() {
        return Ok(false);
    }
    let rtnl = node.rtnl()?;
    if let Some(index) = record.foreign_link {
        return Ok(rtnl.link_at(index)?.is_some());
    }
    let Some(nsid) = record.nsid else {
        return Ok(true);
    };
    if record.lacks_interface || rtnl.link_in(nsid, &record.owner.ifname)?.is_some() {
        return Ok(true);
    }
    // The pod may have renamed its interface.
    holds_any(node, nsid, &record.ips())
}

/// The container that is proved to have `ip` now, by one of `records`, or on `network` by its lease or
/// its cached result.
/// A lease counts only if its own pod is seen to hold the address: it may be left over in a store that the
/// network no longer uses.
///
/// A record of another network counts only if no second namespace holds the address. That network may be
/// this one under a new name, or an unconnected one with the same subnet. Only then is `census` called.
pub fn holder_of<'c>(
    node: &Node,
    records: &[Record],
    network: Option<&NetworkName>,
    ip: IpAddr,
    census: impl Fn() -> Result<&'c Census>,
) -> Result<Option<String>> {
    for record in records {
        if !has_now(node, record, ip)? {
            continue;
        }
        let is_of_network = network == Some(&record.owner.network);
        if is_of_network || !census()?.finds_outside(ip, record.nsid.as_slice()) {
            return Ok(Some(record.owner.container.to_string()));
        }
    }
    let Some(network) = network else {
        return Ok(None);
    };
    match holder_by_lease(node, network, ip)? {
        Some(holder) => Ok(Some(holder)),
        None => holder_by_cache(node, network, ip),
    }
}

/// Another vendor's plugin may have taken the address from its pod, so that pod must be seen to hold it.
fn has_now(node: &Node, record: &Record, ip: IpAddr) -> Result<bool> {
    if !record.ips().contains(&ip) || !is_attached(node, record) {
        return Ok(false);
    }
    match record.nsid {
        _ if record.device.is_some() => Ok(true),
        Some(nsid) if nsid::is_unmistakable(nsid, record.stamp) => holds_any(node, nsid, &[ip]),
        _ => Ok(false),
    }
}

/// The reference's leases have no witness. But its result names a host link, whose name is random, and
/// the kernel says whether that link still leads to the address.
fn holder_by_cache(node: &Node, network: &NetworkName, ip: IpAddr) -> Result<Option<String>> {
    for Cached { owner, result, .. } in node.cache() {
        let mut given = result.ips.iter();
        if owner.network != *network || !given.any(|given| given.address.ip() == ip) {
            continue;
        }
        for interface in &result.interfaces {
            if is_the_references_name(&interface.name)
                && let Some(link) = node.rtnl()?.link(&interface.name)?
                && let FarEnd::Pod(held) = FarEnd::of(node, &link)?
                && held.iter().any(|held| held.ip() == ip)
            {
                return Ok(Some(owner.container.to_string()));
            }
        }
    }
    Ok(None)
}

fn holder_by_lease(node: &Node, network: &NetworkName, ip: IpAddr) -> Result<Option<String>> {
    let store = Path::new(DEFAULT_DATA_DIR).join(&**network);
    let Some(lease) = Lease::read(&store, ip)? else {
        return Ok(None);
    };
    let Witness::Pod {
        namespace: Some(namespace),
        ..
    } = &lease.witness
    else {
        return Ok(None);
    };
    let is_alive = namespace.node == node.identity()?
        && nsid::is_unmistakable(namespace.nsid, namespace.stamp())
        && liveness::of_namespace(node, namespace.nsid, namespace.stamp()) == Life::Alive;
    if !is_alive || !holds_any(node, namespace.nsid, &[ip])? {
        return Ok(None);
    }
    Ok(lease.holder.map(|holder| holder.container))
}

/// Whether the namespace has one of the addresses.
pub fn holds_any(node: &Node, nsid: i32, ips: &[IpAddr]) -> Result<bool> {
    let held = node.rtnl()?.addresses_in(nsid)?.unwrap_or_default();
    Ok(held.iter().any(|held| ips.contains(&held.network.ip())))
}

/// Where several records publish one host port, the first in this order serves it.
pub fn sort_by_precedence(records: &mut [Record]) {
    records.sort_by_key(|record| (port_order(record), record.owner.clone()));
}

/// The record's place among the attachments of its container that share a host port.
pub fn port_order(record: &Record) -> u32 {
    record.ports.as_ref().map_or(0, |ports| ports.order)
}
