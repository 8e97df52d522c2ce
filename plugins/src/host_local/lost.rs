//! Leases of running pods that someone has deleted.

use std::path::PathBuf;

use cleat_cni::Result;
use cleat_ipam::Origin;
use cleat_ipam::store::{Lease, Store};

use crate::Node;
use crate::attachment::{Record, Tag, life};

/// The record and the store of a wired pod, if none of its addresses is leased. The caller holds its lock.
pub fn lost_leases(node: &Node, tag: &Tag) -> Result<Option<(Record, PathBuf)>> {
    let Some(record) = Record::load(node, tag)?.filter(|record| !record.addresses.is_empty()) else {
        return Ok(None);
    };
    let Some(store) = record.wire.as_ref().and_then(|wire| wire.store.clone()) else { return Ok(None) };
    for address in &record.addresses {
        if Lease::read(&store, address.ip())?.is_some() {
            return Ok(None);
        }
    }
    Ok(tag.link(node)?.map(|_| (record, store)))
}

pub fn restore_leases(node: &Node, tag: &Tag) -> Result<()> {
    let _lock = node.lock_attachment(tag)?;
    let Some((record, directory)) = lost_leases(node, tag)? else { return Ok(()) };
    let mut store = Store::create(&directory, node.boot()?)?;
    if !store.is_indexed() {
        store.reindex()?;
    }

    store.lease(
        &record.ips(),
        &record.owner,
        &Origin::Pod(life::trace(node, record.nsid.unwrap_or_default())?),
    )?;
    node.repaired(format!("wrote the lost lease of {} again", record.describe()));
    Ok(())
}
