//! Leases of running pods that someone has deleted.

use std::net::IpAddr;
use std::path::PathBuf;

use cleat_cni::Result;
use cleat_ipam::leases::{Lease, Store};

use crate::liveness;
use crate::node::Node;
use crate::record::{Record, Tag, names};

pub struct LostLeases {
    pub record: Record,
    pub store: PathBuf,
    /// Addresses that the pod's host link claims, and that have no lease. There is at least one.
    pub addresses: Vec<IpAddr>,
}

/// The caller holds the attachment's lock.
pub fn find(node: &Node, tag: &Tag) -> Result<Option<LostLeases>> {
    let Some(record) = Record::load(node, tag)? else {
        return Ok(None);
    };
    let Some(store) = record.store.clone() else {
        return Ok(None);
    };
    let Some(link) = tag.host_link(node)? else {
        return Ok(None);
    };
    let mut addresses = Vec::new();
    for ip in names::claimed_by(&link) {
        if Lease::read(&store, ip)?.is_none() {
            addresses.push(ip);
        }
    }
    if addresses.is_empty() {
        return Ok(None);
    }
    Ok(Some(LostLeases {
        record,
        store,
        addresses,
    }))
}

/// Writes the attachment's lost leases again.
pub fn restore(node: &Node, tag: &Tag) -> Result<()> {
    let _lock = tag.lock(node)?;
    let Some(lost) = find(node, tag)? else {
        return Ok(());
    };
    let mut store = Store::create(&lost.store, node.boot()?)?;
    // An ADD may have written some of them since.
    let mut addresses = Vec::new();
    for ip in lost.addresses {
        if !store.is_leased(ip)? {
            addresses.push(ip);
        }
    }
    let witness = liveness::witness_for(node, &lost.record)?;
    store.restore(&addresses, &lost.record.owner, &witness)?;
    let pod = lost.record.describe();
    node.report_repair(format!("wrote the lost lease of {pod} again"));
    Ok(())
}
