//! Tearing down recorded attachments whose pods died with no DEL.
//!
//! This runs in every ADD's sweep, and when a host port is in the way. When an address is in the
//! way, [`super::reclaim_leases`] starts from the leases instead.

use std::net::IpAddr;

use cleat_cni::{Errors, IoContext, Result};
use cleat_ipam::files;
use cleat_ipam::leases::Store;
use cleat_net::round_robin;

use super::steps::{Reason, Teardown};
use crate::liveness::{self, LeaseJudge, Life, Suspect, Unwitnessed};
use crate::node::{Hint, Node};
use crate::plugin::Engine;
use crate::record::{self, Parts, Record, Tag};
use crate::rules::{self, flows, shared_addresses};

/// How many other attachments an ordinary ADD examines. An ADD makes one and may reclaim
/// several, so the dead cannot pile up.
const SWEPT: usize = 4;

/// What became of an attachment that was to be reclaimed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reclaimed {
    Gone,
    /// It lives, or may.
    Kept,
    /// Another call is working on it.
    Busy,
}

/// Tears down a recorded attachment if it is dead.
pub fn if_dead(engine: Engine, tag: &Tag) -> Result<Reclaimed> {
    tear_down_if_dead(engine, tag, None)
}

/// The same for many that have been seen dead. Their flows are forgotten together, since that takes a
/// look at every pod and at the kernel's whole table.
pub fn all_if_dead(engine: Engine, dead: &[&Record]) -> Result<()> {
    forget_flows(engine.node, dead)?;
    let mut errors = Errors::default();
    for record in dead {
        errors.note(tear_down_if_dead(engine, &record.tag(), Some(record)));
    }
    errors.finish()
}

fn forget_flows(node: &Node, dead: &[&Record]) -> Result<()> {
    let mut addresses = Vec::new();
    for record in dead {
        if !record.has_lost_an_address_to_the_reference() {
            addresses.extend(record::not_taken_over(
                node,
                Some(&record.tag()),
                &record.ips(),
            ));
        }
    }
    flows::forget_addresses(&shared_addresses::not_held(node, addresses, None))
}

/// `without_flows` is a record whose flows the caller has forgotten.
fn tear_down_if_dead(
    engine: Engine,
    tag: &Tag,
    without_flows: Option<&Record>,
) -> Result<Reclaimed> {
    let node = engine.node;
    let Some(_lock) = tag.try_lock(node)? else {
        return Ok(Reclaimed::Busy);
    };
    let Some(record) = Record::load(node, tag)? else {
        return remove_if_empty(node, tag);
    };
    let Life::Dead(proof) = liveness::of_record(node, &record) else {
        return Ok(Reclaimed::Kept);
    };

    if without_flows != Some(&record) {
        forget_flows(node, &[&record])?;
    }
    let mut reason = Reason::Dead;
    if has_foreign_successor(node, &record)? {
        // What the reference names as we do is the successor's now. So take that out of the
        // record, and remove only what the record still lists.
        rules::without_shared_names(&record).save(node)?;
        reason = Reason::DeadWithSuccessor;
    }
    Teardown::new(engine, &record.owner, reason).all()?;

    let pod = record.describe();
    let network = &record.owner.network;
    node.report_repair(format!("reclaimed {pod} on {network}: {proof}"));
    Ok(Reclaimed::Gone)
}

/// A call that is killed before its first write leaves an empty record. One that has contents and
/// cannot be read may be a later release's, and stays.
fn remove_if_empty(node: &Node, tag: &Tag) -> Result<Reclaimed> {
    let path = Record::path(node, tag)?;
    if path.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(Reclaimed::Kept);
    }
    files::remove(&path)?;
    Ok(Reclaimed::Gone)
}

/// Whether the reference has used the names of a dead attachment again, for a pod that may live.
fn has_foreign_successor(node: &Node, dead: &Record) -> Result<bool> {
    let Some(directory) = &dead.store else {
        return Ok(false);
    };
    let leases = match Store::open(directory, node.boot()?)? {
        Some(store) => store.owned_by(&dead.owner)?,
        None => Vec::new(),
    };
    let judge = LeaseJudge::new(node, &dead.owner.network, Unwitnessed::JudgeByCensus);
    for lease in &leases {
        if !judge.life(lease)?.is_dead() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reclaims an attachment that holds something that the caller needs. This waits a little if its
/// namespace has just been removed. After `Busy`, the other call has ended, so look again.
pub fn holder_if_dead(engine: Engine, holder: &Record) -> Result<Reclaimed> {
    let node = engine.node;
    if !node.settings.reclaim {
        return Ok(Reclaimed::Kept);
    }
    if !liveness::of_record(node, holder).is_dead() && !Suspect::await_death_of(node, holder)? {
        return Ok(Reclaimed::Kept);
    }
    let reclaimed = if_dead(engine, &holder.tag())?;
    if reclaimed == Reclaimed::Busy {
        drop(holder.tag().lock(node)?);
    }
    Ok(reclaimed)
}

/// Examines the next few attachments in turn, other than `own`, and tears down the dead among them.
pub fn sweep(engine: Engine, own: &Tag) -> Result<()> {
    let node = engine.node;
    if !node.settings.reclaim {
        return Ok(());
    }
    let mut errors = Errors::default();
    for tag in next_in_turn(node, own)? {
        // A host link shows that most live, without reading a record that may be large.
        if tag.host_link(node)?.is_some() {
            continue;
        }
        let record = Record::load(node, &tag)?;
        if record.is_none_or(|record| liveness::of_record(node, &record).is_dead()) {
            errors.note(if_dead(engine, &tag));
        }
    }
    errors.finish()
}

/// The tags that follow, in the directory of records, the one at which the last sweep ended.
fn next_in_turn(node: &Node, own: &Tag) -> Result<Vec<Tag>> {
    let directory = Record::directory(node)?;
    let hints = node.hints()?;
    let mut position = hints.get(Hint::Swept)?;
    let names = round_robin::next_names(&directory, &mut position, SWEPT).on("list", &directory)?;
    let mut tags: Vec<Tag> = names.iter().filter_map(|name| Tag::parse(name)).collect();
    tags.retain(|tag| tag != own);
    if !tags.is_empty() {
        hints.set(Hint::Swept, position)?;
    }
    Ok(tags)
}

/// Removes the rules of the pods that had a new pod's addresses before it. They would lead to the
/// new pod, so they go even if reclaiming is turned off.
pub fn remove_rules_of_former_owners(engine: Engine, new: &Record) -> Result<()> {
    let node = engine.node;
    for ip in new.ips() {
        if let Some(tag) = record::last_owner_of(node, ip)?
            && tag != new.tag()
            && let Some(former) = Record::load(node, &tag)?
            && former.has_rules()
            && has_left(node, &former)?
        {
            remove_rules_of(engine, &former, ip)?;
        }
    }
    Ok(())
}

/// Whether the pod is dead, or has lost its host link while its namespace lingers.
fn has_left(node: &Node, record: &Record) -> Result<bool> {
    if liveness::of_record(node, record).is_dead() {
        return Ok(true);
    }
    if record.has_host_link() && record.tag().host_link(node)?.is_none() {
        return Ok(true);
    }
    Suspect::await_death_of(node, record)
}

fn remove_rules_of(engine: Engine, former: &Record, ip: IpAddr) -> Result<()> {
    let node = engine.node;
    let _lock = former.tag().lock(node)?;
    // While we waited for the lock, a new pod may have come under the same names.
    let Some(now) = Record::load(node, &former.tag())? else {
        return Ok(());
    };
    if now.nsid != former.nsid || now.addresses != former.addresses {
        return Ok(());
    }
    Teardown::new(engine, &former.owner, Reason::Dead).only_rules(Parts::ALL)?;
    flows::forget_addresses(&[ip])?;
    let pod = former.describe();
    node.report_repair(format!("removed the rules of {pod}, which had {ip} before"));
    Ok(())
}
