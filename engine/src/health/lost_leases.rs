//! Leases of running pods that someone has deleted.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::Result;
use cleat_ipam::leases::{Lease, Store};

use crate::liveness;
use crate::liveness::inside;
use crate::node::Node;
use crate::record::{Record, Tag, names};

pub struct LostLeases {
    pub record: Record,
    pub store: PathBuf,
    /// Addresses that the pod has, and that have no lease. There is at least one.
    pub addresses: Vec<IpAddr>,
}

/// The caller holds the attachment's lock.
pub fn find(node: &Node, tag: &Tag) -> Result<Option<LostLeases>> {
    match Record::load(node, tag)? {
        Some(record) => of_record(node, record),
        None => Ok(None),
    }
}

fn of_record(node: &Node, record: Record) -> Result<Option<LostLeases>> {
    let Some(store) = record.store.clone() else {
        return Ok(None);
    };
    let mut addresses = Vec::new();
    for ip in addresses_in_use(node, &record)? {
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

/// What the pod's host link claims or, if it has none, what its own link was given.
fn addresses_in_use(node: &Node, record: &Record) -> Result<Vec<IpAddr>> {
    let tag = record.tag();
    if let Some(link) = tag.host_link(node)? {
        return Ok(names::claimed_by(&link));
    }
    if let Some(nsid) = record.nsid
        && record.has_pod_link()
        && node.rtnl()?.link_in(nsid, &tag.pod_altname())?.is_some()
    {
        return Ok(record.ips());
    }
    if inside::has_untagged_device(node, record)? {
        return Ok(record.ips());
    }
    Ok(Vec::new())
}

/// Writes the lost leases of all the store's pods that have no host link. A teardown removes the
/// link before it locks the store, so none of these leases outlasts one.
pub fn restore_for_pod_links(node: &Node, store: &mut Store, directory: &Path) -> Result<()> {
    for record in Record::all(node)? {
        if record.has_pod_link()
            && record.store.as_deref() == Some(directory)
            && let Some(lost) = of_record(node, record)?
        {
            write_again(node, store, &lost)?;
        }
    }
    Ok(())
}

/// Writes the attachment's lost leases again.
pub fn restore(node: &Node, tag: &Tag) -> Result<()> {
    let _lock = tag.lock(node)?;
    let Some(lost) = find(node, tag)? else {
        return Ok(());
    };
    let mut store = Store::create(&lost.store, node.boot()?)?;
    write_again(node, &mut store, &lost)
}

fn write_again(node: &Node, store: &mut Store, lost: &LostLeases) -> Result<()> {
    // An ADD may have written some of them since.
    let mut addresses = Vec::new();
    for &ip in &lost.addresses {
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
