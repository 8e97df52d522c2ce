//! What the chained plugins share.
//!
//! They add to the record of the plugin that made the interface. Behind another vendor's plugin
//! there is none, so the first of ours starts one.

use cleat_cni::{Attachment, Call, Cidr, Result};

use crate::liveness::{self, nsid};
use crate::node::{Backend, Lock, Node, Pod};
use crate::plugin::Engine;
use crate::record::{Parts, Record, Tag};
use crate::recovery;
use crate::teardown::{self, Reason, Teardown, reclaim};

/// Locks the attachment, and returns the record for the caller to add to and save. `addresses` are
/// the pod's, from `prevResult`.
pub fn begin(engine: Engine, call: &Call, addresses: &[Cidr]) -> Result<(Lock, Record)> {
    let node = engine.node;
    let tag = Tag::of(&call.attachment()?);
    recovery::ensure_for(node, &tag)?;
    let lock = tag.lock(node)?;
    let mut record = match Record::load(node, &tag)? {
        Some(mut record)
            if record.device.is_some() && !liveness::of_record(node, &record).is_dead() =>
        {
            add_addresses(&mut record, addresses);
            record
        }
        earlier => record_of_foreign_pod(engine, call, addresses, earlier)?,
    };
    record.calls.note(call);
    Ok((lock, record))
}

/// For a plugin that has nothing to record: sweeps, and removes the rules of the pods that had the
/// addresses before. Returns the attachment's lock.
pub fn clear_dead_pods(engine: Engine, call: &Call, addresses: &[Cidr]) -> Result<Lock> {
    let (lock, _unsaved) = begin(engine, call, addresses)?;
    Ok(lock)
}

/// A plugin between ours may have added some addresses.
fn add_addresses(record: &mut Record, addresses: &[Cidr]) {
    for address in addresses {
        if !record.addresses.contains(address) {
            record.addresses.push(*address);
        }
    }
}

/// Whether two records under the same names are of one run through the list of plugins.
fn is_same_pod(earlier: &Record, fresh: &Record) -> bool {
    if earlier.nsid != fresh.nsid || earlier.foreign_link != fresh.foreign_link {
        return false;
    }
    if earlier.stamp.is_some() && earlier.stamp != fresh.stamp {
        return false;
    }
    // A plugin in between may add addresses or take some away, but a new ADD gives others.
    let includes =
        |all: &Record, some: &Record| some.addresses.iter().all(|one| all.addresses.contains(one));
    includes(fresh, earlier) || includes(earlier, fresh)
}

fn record_of_foreign_pod(
    engine: Engine,
    call: &Call,
    addresses: &[Cidr],
    earlier: Option<Record>,
) -> Result<Record> {
    let node = engine.node;
    let fresh = describe_foreign_pod(node, call, addresses)?;
    node.warn_on_error(reclaim::sweep(engine, &fresh.tag()));
    if let Some(mut earlier) = earlier {
        if is_same_pod(&earlier, &fresh) {
            add_addresses(&mut earlier, addresses);
            return Ok(earlier);
        }
        // The names have come back in a new namespace, or with new addresses. The old rules lead
        // nowhere.
        if earlier.masquerade == Some(Backend::Iptables) {
            // The reference gives its chain the same name, and may just have made it the new pod's.
            earlier.masquerade = None;
            earlier.save(node)?;
        }
        Teardown::new(engine, &earlier.owner, Reason::Moved).only_rules(Parts::ALL)?;
        node.warn_on_error(teardown::routing::remove_recorded(node, &earlier));
        Record::remove(node, &earlier.tag(), &earlier.addresses)?;
    }
    reclaim::remove_rules_of_former_owners(engine, &fresh)?;
    Ok(fresh)
}

fn describe_foreign_pod(node: &Node, call: &Call, addresses: &[Cidr]) -> Result<Record> {
    let mut record = Record::new(call)?;
    record.addresses = addresses.into();
    if let Some(pod) = Pod::if_present(call)?
        && !pod.namespace.is_own().unwrap_or(true)
    {
        record.nsid = Some(nsid::assign(node, &pod.namespace)?);
        record.stamp = Some(nsid::stamp(&pod)?);
        record.foreign_link = pod.host_link(node)?.map(|link| link.index);
        if record.foreign_link.is_none() {
            record.lacks_interface = pod.rtnl.link(&pod.ifname)?.is_none();
        }
    }
    Ok(record)
}

/// Removes the rules of `parts` after making them has failed. The caller holds the lock.
pub fn undo(engine: Engine, owner: &Attachment, parts: Parts) {
    let undone = Teardown::new(engine, owner, Reason::Undo).only_rules(parts);
    engine.node.warn_on_error(undone);
}

/// DEL: removes the rules of `parts`.
pub fn del(engine: Engine, call: &Call, parts: Parts) -> Result<()> {
    let owner = call.attachment()?;
    let node = engine.node;
    let tag = Tag::of(&owner);
    node.warn_on_error(recovery::ensure_before_removing(node, &tag));
    let _lock = tag.lock(node)?;
    let mut teardown = Teardown::new(engine, &owner, Reason::Asked);
    teardown.call = Some(call);
    teardown.only_rules(parts)
}

/// For a DEL that fails whatever it does, so that the runtime never reaches the rest of the list.
pub fn del_whole(engine: Engine, call: &Call) -> Result<()> {
    let owner = call.attachment()?;
    let _lock = Tag::of(&owner).lock(engine.node)?;
    Teardown::new(engine, &owner, Reason::Asked).all()
}

/// GC: an attachment that the runtime does not list goes whole.
pub fn gc(engine: Engine, call: &Call) -> Result<()> {
    teardown::gc::remove_unlisted(engine, call, None, None)?;
    Ok(())
}
