//! Preparing a node for the reference's plugins. The rules of live pods move to where its DEL looks
//! for them, and what only we understand goes.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{Error, Errors, IoContext, Result};
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::files;
use cleat_ipam::leases::{Store, WITNESS_DIRECTORY};

use super::reclaim;
use crate::liveness;
use crate::node::Node;
use crate::plugin::Engine;
use crate::record::Record;
use crate::recovery;
use crate::rules::nftables::Orphan;
use crate::rules::{self, iptables, nftables, reference};

/// Returns the pods that were handed over. It can be run again after an error or a kill.
pub fn prepare(engine: Engine) -> Result<Vec<Record>> {
    let node = engine.node;
    {
        let _lock = node.lock_rules()?;
        recovery::rebuild(node)?;
    }
    for record in Record::all(node)? {
        if liveness::of_record(node, &record).is_dead() {
            reclaim::if_dead(engine, &record.tag())?;
        }
    }
    let records = hand_over_rules(node)?;
    remove_witnesses(node, &records)?;
    Ok(records)
}

/// No pod is ever without rules: ours go only when all of the reference's are in place.
fn hand_over_rules(node: &Node) -> Result<Vec<Record>> {
    let _lock = node.lock_rules()?;
    let mut records = Record::all(node)?;
    refuse_orphans(node, &records)?;
    let addresses: Vec<IpAddr> = records.iter().flat_map(Record::ips).collect();
    // A pod that the reference has deleted leaves its record, and gets no further DEL.
    records.retain(|record| rules::is_attached(node, record));
    // Of several rules for one port, the first that is written serves it.
    records.sort_by_key(|record| record.ports.as_ref().map(|ports| ports.order));
    let mut errors = Errors::default();
    for record in &records {
        let handed_over = reference::hand_over(node, record);
        errors.note(handed_over.map_err(|error| error.within(record.describe())));
    }
    errors.finish()?;

    iptables::remove_additions(node, &addresses)?;
    nftables::remove_tables(node)?;
    let directory = node.directory()?;
    fs::remove_dir_all(directory).on("remove", directory)?;
    Ok(records)
}

/// Fails if a live pod has rules that no record describes, since they would go with our tables.
fn refuse_orphans(node: &Node, records: &[Record]) -> Result<()> {
    let mut pods = Vec::new();
    for orphan in Orphan::living(node, records)? {
        pods.push(match orphan.addresses().first() {
            Some(ip) => format!("the pod at {ip}"),
            None => format!("the pod behind {}", orphan.owner.tag.link_name()),
        });
    }
    if pods.is_empty() {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "the rules of {} cannot be handed over, because their records are lost; restart those \
         pods, and run the rollback again",
        pods.join(", ")
    )))
}

/// Goes through the stores that the records name, and all those in the default place.
fn remove_witnesses(node: &Node, records: &[Record]) -> Result<()> {
    let mut stores: BTreeSet<PathBuf> = BTreeSet::new();
    for record in records {
        stores.extend(record.store.clone());
    }
    let default_place = Path::new(DEFAULT_DATA_DIR);
    for name in files::names(default_place)? {
        stores.insert(default_place.join(name));
    }
    for directory in stores {
        if directory.join(WITNESS_DIRECTORY).exists() {
            Store::create(&directory, node.boot()?)?.remove_witnesses()?;
        }
    }
    Ok(())
}
