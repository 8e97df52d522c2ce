//! Preparing a node for the reference's plugins: live pods' rules move to where its DEL looks for them, and
//! what only we understand goes.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{Errors, IoContext, Result};
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::store::{self, Store};

use crate::Node;
use crate::attachment::{Record, life, reclaim};
use crate::rules::{iptables, native, reference};

/// Returns the pods that were handed over. Their rules are never absent: ours go only after theirs are in
/// place, and only if all are, so this can be run again after an error or a kill.
pub fn prepare(node: &Node) -> Result<Vec<Record>> {
    for record in Record::all(node)?
        .iter()
        .filter(|record| life::of_record(node, record).is_dead())
    {
        reclaim::record(node, &record.tag())?;
    }
    let (rules_lock, mut errors) = (node.lock_rules()?, Errors::default());
    let mut records = Record::all(node)?;
    records.sort_by_key(|record| record.ports.as_ref().map(|ports| ports.order));
    for record in &records {
        errors.note(
            reference::hand_over(node, record).map_err(|error| error.within(record.describe())),
        );
    }
    errors.finish()?;
    let addresses: Vec<IpAddr> = records.iter().flat_map(Record::ips).collect();
    iptables::remove_additions(&addresses)?;
    native::remove_tables(node)?;
    let directory = node.directory()?;
    fs::remove_dir_all(directory).on("remove", directory)?;
    drop(rules_lock);
    let in_default_place = store::names(DEFAULT_DATA_DIR.as_ref())?
        .into_iter()
        .map(|name| Path::new(DEFAULT_DATA_DIR).join(name));
    let stores: BTreeSet<PathBuf> = records
        .iter()
        .filter_map(|record| record.wire.as_ref()?.store.clone())
        .chain(in_default_place)
        .collect();
    for directory in stores
        .iter()
        .filter(|directory| directory.join(store::note::DIRECTORY).exists())
    {
        Store::create(directory, node.boot()?)?.remove_notes()?;
    }
    Ok(records)
}
