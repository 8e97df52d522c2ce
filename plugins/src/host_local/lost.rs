//! Leases of running pods that someone has deleted.

use std::net::IpAddr;
use std::path::PathBuf;

use cleat_cni::Result;
use cleat_ipam::Origin;
use cleat_ipam::store::{Lease, Store};

use crate::Node;
use crate::attachment::{Record, Tag, claim, life};

/// A wired pod's record, store and addresses that have no lease, if any. The caller holds its lock.
pub fn lost_leases(node: &Node, tag: &Tag) -> Result<Option<(Record, PathBuf, Vec<IpAddr>)>> {
    let Some(record) = Record::load(node, tag)? else {
        return Ok(None);
    };
    let Some(store) = record.wire.as_ref().and_then(|wire| wire.store.clone()) else {
        return Ok(None);
    };
    let mut lost = Vec::new();
    for ip in tag.link(node)?.iter().flat_map(claim::held_by) {
        lost.extend(Lease::read(&store, ip)?.is_none().then_some(ip));
    }
    Ok((!lost.is_empty()).then_some((record, store, lost)))
}

pub fn restore_leases(node: &Node, tag: &Tag) -> Result<()> {
    let _lock = node.lock_attachment(tag)?;
    let Some((record, directory, lost)) = lost_leases(node, tag)? else {
        return Ok(());
    };
    let mut store = Store::create(&directory, node.boot()?)?;
    if !store.is_indexed() {
        store.reindex()?;
    }
    store.lease(
        &lost,
        &record.owner,
        &Origin::Pod(life::trace(node, record.nsid.unwrap_or_default())?),
    )?;
    node.repaired(format!(
        "wrote the lost lease of {} again",
        record.describe()
    ));
    Ok(())
}
