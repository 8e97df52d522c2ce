//! Tearing down attachments that nobody will send a DEL for: the dead, and those that GC does not list.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use cleat_cni::{Attachment, Call, Errors, Result};
use cleat_ipam::store::{self, Lease, Store};
use cleat_ipam::{Life, Origin};

use super::life::{self, Fading, Judge};
use super::teardown::{Reason, Teardown};
use super::{Record, Tag};
use crate::Node;
use crate::node::Mark;
use crate::rules::flows;

/// How many attachments an ordinary ADD examines. It adds one, so the dead stay a small share.
const SWEPT: usize = 4;

/// Removing a pod of the reference's runs iptables, which takes long beside many rules. An ADD must end.
const LONGEST_HARVEST: Duration = Duration::from_secs(10);

/// What became of an attachment that was in the way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reclaimed {
    Gone,
    /// It lives, or may.
    Kept,
    /// Another call is working on it.
    Busy,
}

/// Tears down a recorded attachment if it is dead.
pub fn record(node: &Node, tag: &Tag) -> Result<Reclaimed> {
    let Some(_lock) = node.try_lock_attachment(tag)? else {
        return Ok(Reclaimed::Busy);
    };
    let Some(record) = Record::load(node, tag)? else {
        // An empty file is what a call leaves when it is killed before its first write.
        let path = Record::path(node, tag)?;
        return if path.metadata().is_ok_and(|file| file.len() > 0) {
            Ok(Reclaimed::Kept)
        } else {
            store::remove(&path).map(|()| Reclaimed::Gone)
        };
    };
    let Life::Dead(proof) = life::of_record(node, &record) else {
        return Ok(Reclaimed::Kept);
    };
    if !record.has_lost_address() {
        flows::forget_addresses(Record::still_with(node, Some(tag), record.ips()))?;
    }
    let reason = if has_foreign_successor(node, &record)? {
        record.without_shared_names().save(node)?;
        Reason::Undo
    } else {
        Reason::Dead
    };
    Teardown::new(node, &record.owner, reason).all()?;
    node.repaired(format!(
        "reclaimed {} on {}: {proof}",
        record.describe(),
        record.owner.network
    ));
    Ok(Reclaimed::Gone)
}

/// Whether the reference has used the names of a dead attachment again, for a pod that may live.
fn has_foreign_successor(node: &Node, dead: &Record) -> Result<bool> {
    let Some(directory) = dead.wire.as_ref().and_then(|wire| wire.store.as_ref()) else {
        return Ok(false);
    };
    let leases = Store::open(directory, node.boot()?)?
        .map(|store| store.owned_by(&dead.owner))
        .transpose()?;
    let judge = Judge::new(node, &dead.owner.network, true);
    leases
        .iter()
        .flatten()
        .try_fold(false, |any, lease| Ok(any || !judge.life(lease)?.is_dead()))
}

/// Tears down a recorded attachment that is in the way, waiting a little if its namespace has just been removed.
pub fn blocker(node: &Node, holder: &Record) -> Result<Reclaimed> {
    if !node.settings.reclaim {
        return Ok(Reclaimed::Kept);
    }
    let dead = life::of_record(node, holder).is_dead()
        || Fading::await_any(node, Fading::of_record(node, holder)?.as_slice())?;
    match dead.then(|| record(node, &holder.tag())).transpose()? {
        Some(Reclaimed::Busy) => node
            .lock_attachment(&holder.tag())
            .map(drop)
            .map(|()| Reclaimed::Busy),
        reclaimed => Ok(reclaimed.unwrap_or(Reclaimed::Kept)),
    }
}

/// Examines the next few attachments in turn, and tears down the dead among them.
pub fn sweep(node: &Node, own: &Tag) -> Result<()> {
    let mut tags = if node.settings.reclaim {
        Record::tags(node)?
    } else {
        Vec::new()
    };
    tags.retain(|tag| tag != own);
    if tags.len() > SWEPT {
        let next = node.hints()?.get(Mark::Swept)?.wrapping_add(1);
        let mut turns: Vec<(u64, Tag)> = tags
            .into_iter()
            .map(|tag| (tag.rank().wrapping_sub(next), tag))
            .collect();
        let (_, (_, last), _) = turns.select_nth_unstable(SWEPT - 1);
        node.hints()?.set(Mark::Swept, last.rank())?;
        tags = turns.into_iter().take(SWEPT).map(|(_, tag)| tag).collect();
    }
    let mut errors = Errors::default();
    for tag in tags {
        // The link answers for most, without reading a record that may be large.
        if tag.link(node)?.is_none()
            && Record::load(node, &tag)?.is_none_or(|found| life::of_record(node, &found).is_dead())
        {
            errors.note(record(node, &tag));
        }
    }
    errors.finish()
}

/// Removes what an earlier holder of the owner's addresses left pointing at them.
pub fn predecessors(node: &Node, owner: &Record) -> Result<()> {
    for address in &owner.addresses {
        let Some(tag) = Record::ruling(node, address.ip())?.filter(|tag| *tag != owner.tag())
        else {
            continue;
        };
        let Some(earlier) = Record::load(node, &tag)?.filter(Record::has_rules) else {
            continue;
        };
        // Its rules would lead to our pod, so they go even if its namespace lingers or reclaiming is off.
        let unlinked =
            || Ok::<_, cleat_cni::Error>(earlier.wire.is_some() && tag.link(node)?.is_none());
        if life::of_record(node, &earlier).is_dead()
            || unlinked()?
            || Fading::await_any(node, Fading::of_record(node, &earlier)?.as_slice())?
        {
            let _lock = node.lock_attachment(&tag)?;
            if Record::load(node, &tag)?
                .is_some_and(|now| (now.nsid, &now.addresses) == (earlier.nsid, &earlier.addresses))
            {
                Teardown::new(node, &earlier.owner, Reason::Dead).part(crate::rules::Parts::ALL)?;
                flows::forget_addresses([address.ip()])?;
                node.repaired(format!(
                    "removed the rules of {}, which had {} before",
                    earlier.describe(),
                    address.ip()
                ));
            }
        }
    }
    Ok(())
}

/// A store's leases, read under its lock: only then is an empty file no lease that is being written.
pub fn locked_listing(node: &Node, store: &Path) -> Result<Vec<Lease>> {
    Store::open(store, node.boot()?)?.map_or(Ok(Vec::new()), |_locked| Lease::list(store))
}

/// What a pass over some leases achieved.
#[derive(Debug, Default)]
pub struct Harvest {
    pub freed: Vec<IpAddr>,
    /// Attachments that another call was working on.
    pub busy: Vec<Tag>,
    /// Some dead leases are left for later.
    pub cut_short: bool,
}

/// Tears down the attachments of the dead among `leases`, which were read under the store's lock.
/// The caller holds the lock of `own`, if any.
pub fn leases(
    node: &Node,
    judge: &Judge,
    store: &Path,
    leases: &[Lease],
    own: Option<&Tag>,
) -> Result<Harvest> {
    let network = judge.network;
    let (mut dead, mut kept, mut harvest, mut errors) = (
        Vec::new(),
        HashSet::new(),
        Harvest::default(),
        Errors::default(),
    );
    for lease in leases {
        match errors.note(judge.life(lease)) {
            Some(Life::Dead(proof)) => dead.push((lease, proof)),
            _ => drop(kept.insert(&lease.holder)),
        }
    }
    // One live address keeps all of a pod's leases.
    dead.retain(|(lease, _)| !kept.contains(&lease.holder));
    let named = dead.iter().filter(|(lease, _)| lease.holder.is_some());
    flows::forget_addresses(
        named
            .flat_map(|(lease, _)| Record::still_with(node, judge.tag(lease).as_ref(), [lease.ip])),
    )?;
    let started = Instant::now();
    for (lease, proof) in dead {
        harvest.cut_short =
            own.is_some() && !harvest.freed.is_empty() && started.elapsed() > LONGEST_HARVEST;
        if harvest.cut_short {
            break;
        }
        let owner = lease
            .holder
            .as_ref()
            .and_then(|holder| holder.attachment(network));
        match errors.note(dead_lease(node, judge, store, lease, owner.as_ref(), own)) {
            Some(Reclaimed::Gone) => {
                let from = owner
                    .map(|owner| format!(" from container {:.12}", owner.container))
                    .unwrap_or_default();
                node.repaired(format!(
                    "reclaimed {}{from} on {network}: {proof}",
                    lease.ip
                ));
                harvest.freed.push(lease.ip);
            }
            Some(Reclaimed::Busy) => harvest.busy.extend(judge.tag(lease)),
            _ => {}
        }
    }
    match errors.finish() {
        Err(error) if harvest.freed.is_empty() => Err(error),
        partly => Ok(node.in_passing(partly)).map(|_| harvest),
    }
}

fn dead_lease(
    node: &Node,
    judge: &Judge,
    store: &Path,
    lease: &Lease,
    owner: Option<&Attachment>,
    own: Option<&Tag>,
) -> Result<Reclaimed> {
    let release = |leases: &[Lease]| {
        Store::open(store, node.boot()?)?.map_or(Ok(()), |mut store| store.release(leases))
    };
    if let Some((owner, tag)) = owner
        .map(|owner| (owner, Tag::of(owner)))
        .filter(|(_, tag)| Some(tag) != own)
    {
        let Some(_lock) = node.try_lock_attachment(&tag)? else {
            return Ok(Reclaimed::Busy);
        };
        if Lease::read(store, lease.ip)?.as_ref() != Some(lease) {
            return Ok(Reclaimed::Gone);
        }
        let held = Store::open(store, node.boot()?)?
            .map(|store| store.owned_by(owner))
            .transpose()?
            .unwrap_or_default();
        // The same names may have been used again since, by a pod that lives. Then only this lease goes.
        let mut successor = tag.link(node)?.is_some()
            || Record::load(node, &tag)?.is_some_and(|it| !life::of_record(node, &it).is_dead());
        for other in &held {
            successor |= !judge.life(other)?.is_dead();
        }
        if !successor {
            Teardown {
                store: Some(store),
                ..Teardown::new(node, owner, Reason::Dead)
            }
            .all()?;
            node.container_files.get().map_or(Ok(()), |files| {
                store::remove(&files.join(&*owner.container))
            })?;
        } else if lease.origin == Origin::Foreign {
            return Ok(Reclaimed::Kept);
        }
    }
    release(std::slice::from_ref(lease)).map(|()| Reclaimed::Gone)
}

/// GC: runs `remove` on each attachment of the call's network that the runtime did not list. `leases` adds
/// attachments that have no record.
pub fn unlisted(
    node: &Node,
    call: &Call,
    leases: &[Lease],
    remove: impl Fn(&Attachment) -> Result<()>,
) -> Result<()> {
    let Some(valid) = call.valid_attachments()? else {
        return Ok(());
    };
    let containers: HashSet<&String> = valid.iter().map(|(container, _)| container).collect();
    let listed = |owner: &Attachment| {
        valid.contains(&(owner.container.to_string(), owner.ifname.to_string()))
    };
    // A lease that names no interface stays for any interface of its container.
    let holders = leases
        .iter()
        .filter_map(|lease| lease.holder.as_ref())
        .filter(|it| !(it.ifname.is_empty() && containers.contains(&it.container)));
    let mut owners: Vec<Attachment> = holders
        .filter_map(|holder| holder.attachment(&call.network))
        .collect();
    owners.extend(
        Record::all(node)?
            .into_iter()
            .map(|record| record.owner)
            .filter(|owner| owner.network == call.network),
    );
    // A link's alias names its owner even if the record and the lease are lost.
    owners.extend(
        node.rtnl()?
            .links()?
            .iter()
            .filter_map(crate::wire::owner_of)
            .filter(|owner| owner.network == call.network),
    );
    owners.sort();
    owners.dedup();
    let mut errors = Errors::default();
    for owner in owners.iter().filter(|owner| !listed(owner)) {
        errors.note(
            node.lock_attachment(&Tag::of(owner))
                .and_then(|_lock| remove(owner))
                .map_err(|error| error.within(owner)),
        );
    }
    errors.finish()
}
