//! The verb GC: tearing down the attachments of one network that the runtime does not list.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use cleat_cni::{Attachment, Call, Errors, Result};
use cleat_ipam::leases::{Lease, Store};

use super::running::Running;
use super::steps::{Reason, Teardown};
use crate::liveness::Unwitnessed;
use crate::node::Node;
use crate::plugin::Engine;
use crate::record::{Device, Record, Tag, names};
use crate::recovery;

/// What the runtime wants kept, as pairs of a container ID and an interface name.
type Valid = HashSet<(String, String)>;

/// `device` and `store` are what the calling plugin's config says, if anything. An attachment goes
/// whole, whichever plugin of its list is called. An error with one does not spare the others.
///
/// An empty list spares the running pods. CRI-O sends one when it starts under Multus.
/// Returns those that were spared.
pub fn remove_unlisted(
    engine: Engine,
    call: &Call,
    device: Option<&Device>,
    store: Option<&Path>,
) -> Result<Vec<Attachment>> {
    let Some(valid) = call.valid_attachments()? else {
        return Ok(Vec::new());
    };
    let node = engine.node;
    node.warn_on_error(recovery::ensure(node));
    let mut errors = Errors::default();
    let mut owners = BTreeSet::new();
    if let Some(store) = store
        && let Some(holders) = errors.note(lease_holders(node, call, store, &valid))
    {
        owners.extend(holders);
    }
    owners.extend(Record::all(node)?.into_iter().map(|record| record.owner));
    // A link's alias names its owner even if the record and the lease are lost.
    owners.extend(node.rtnl()?.links()?.iter().filter_map(names::owner_of));
    let mut timed = Vec::new();
    for leases in engine.timed_leases() {
        timed.extend(errors.note((leases.holders)(node)).unwrap_or_default());
    }
    owners.extend(timed.iter().map(|(owner, _)| owner.clone()));

    let mut running = None;
    if valid.is_empty() {
        let unwitnessed = match device {
            Some(Device::InPod { .. }) => Unwitnessed::JudgeByWholeCensus,
            _ => Unwitnessed::JudgeByCensus,
        };
        let found = Running::find(node, &call.network, store, unwitnessed)?;
        running = Some(found.with_holders(&timed));
    }
    // A listed pod that nothing is known of may hold the address in an unlisted pod's lease, as
    // after a store was restored. Then no link of the reference's is removed for its address.
    let known: HashSet<&str> = owners.iter().map(|owner| &*owner.container).collect();
    let knows_all = valid
        .iter()
        .all(|(container, _)| known.contains(container.as_str()));

    let mut spared = Vec::new();
    for owner in &owners {
        let names = (owner.container.to_string(), owner.ifname.to_string());
        if owner.network != call.network || valid.contains(&names) {
            continue;
        }
        let mut teardown = Teardown::new(engine, owner, Reason::Asked);
        teardown.device = device.filter(|_| knows_all);
        teardown.store = store;
        let fate = lock_and_run(&teardown, running.as_ref());
        if errors.note(fate.map_err(|error| error.within(owner))) == Some(Fate::Spared) {
            spared.push(owner.clone());
        }
    }
    if let Some(store) = store {
        errors.note(have_reread(node, store));
    }
    errors.finish()?;
    Ok(spared)
}

#[derive(PartialEq)]
enum Fate {
    Removed,
    Spared,
}

fn lock_and_run(teardown: &Teardown, running: Option<&Running>) -> Result<Fate> {
    let _lock = Tag::of(teardown.owner).lock(teardown.engine.node)?;
    if let Some(running) = running
        && running.includes(teardown.owner)?
    {
        return Ok(Fate::Spared);
    }
    teardown.all()?;
    Ok(Fate::Removed)
}

/// Leases went on the runtime's word alone, so the next ADD is to ask the pods what they hold.
fn have_reread(node: &Node, directory: &Path) -> Result<()> {
    if let Some(mut store) = Store::open(directory, node.boot()?)? {
        store.break_seal();
    }
    Ok(())
}

/// The attachments that hold leases in a store. Leases that name none are removed on the way.
fn lease_holders(
    node: &Node,
    call: &Call,
    directory: &Path,
    valid: &Valid,
) -> Result<Vec<Attachment>> {
    let Some(mut store) = Store::open(directory, node.boot()?)? else {
        return Ok(Vec::new());
    };
    let valid_containers: HashSet<&String> = valid.iter().map(|(container, _)| container).collect();
    let mut owners = Vec::new();
    let mut nameless = Vec::new();
    for lease in Lease::list(directory)? {
        let Some(holder) = &lease.holder else {
            nameless.push(lease);
            continue;
        };
        let Some(owner) = holder.attachment(&call.network) else {
            nameless.push(lease);
            continue;
        };
        // A lease that names no interface stays for any interface of its container.
        if !(holder.ifname.is_empty() && valid_containers.contains(&holder.container)) {
            owners.push(owner);
        }
    }
    node.warn_on_error(store.release(&nameless));
    Ok(owners)
}
