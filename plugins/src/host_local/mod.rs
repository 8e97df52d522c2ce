//! `host-local`: addresses from ranges, leased in files on the node.

mod allocation;
mod lost;

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{Call, Code, Error, Outcome, Result, json};
use cleat_ipam::store::{Lease, Store};
use cleat_ipam::{Blocked, HostLocal, Origin, Witness, config};
use cleat_net::Namespace;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

pub use allocation::{Allocation, Wired};
pub use lost::{lost_leases, restore_leases};

use crate::attachment::life::Judge;
use crate::attachment::teardown::{Reason, Teardown};
use crate::attachment::{Record, Tag, claim::Segment, reclaim};
use crate::{Node, Plugin};

pub static PLUGIN: Plugin = Plugin {
    name: "host-local",
    restored: false,
    keys: json::keys_of::<config::Keys>,
    add,
    del,
    check,
    gc,
    status,
};

/// For another plugin's call. Our bridge and ptp allocate with a fuller witness.
fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let (config, owner) = (HostLocal::read(call)?, call.attachment()?);
    let origin = match Namespace::open(call.netns()?).ok().flatten() {
        Some(namespace) if !namespace.is_own()? => Origin::Pod(Witness {
            boot: node.boot()?.clone(),
            trace: None,
        }),
        _ => Origin::Allocator,
    };
    node.in_passing(reclaim::sweep(node, &Tag::of(&owner)));
    Allocation {
        node,
        config: &config,
        owner: &owner,
        origin,
        wired: None,
    }
    .run()
}

fn del(node: &Node, call: &Call) -> Result<()> {
    let (directory, owner) = (config::directory(call)?, call.attachment()?);
    // Behind another vendor's plugin, this may be the last of ours to hear of the pod: if its installer has
    // replaced portmap, our mappings would otherwise be stranded.
    // Whoever has the lock, such as the bridge of another build that called us, sees to it instead.
    if Record::load(node, &Tag::of(&owner))?.is_some_and(|record| record.wire.is_none())
        && let Some(_lock) = node.try_lock_attachment(&Tag::of(&owner))?
    {
        Teardown::new(node, &owner, Reason::Asked).all()?;
    }
    let Some(mut store) = Store::open(&directory, node.boot()?)? else {
        return Ok(());
    };
    let leases = store.owned_by(&owner)?;
    if !leases.is_empty() {
        node.changed();
    }
    store.release_of(&owner, &leases)
}

fn check(node: &Node, call: &Call) -> Result<()> {
    let (config, owner) = (HostLocal::read(call)?, call.attachment()?);
    let leases = Store::open(&config.directory, node.boot()?)?
        .map(|store| store.owned_by(&owner))
        .transpose()?
        .unwrap_or_default();
    let (directory, previous) = (
        config.directory.display(),
        call.previous()?.unwrap_or_default(),
    );
    let ours = |ip: &IpAddr| config.ranges().any(|range| range.contains(*ip));
    let mut reported = previous
        .addresses_of(&owner.ifname)
        .into_iter()
        .map(|address| address.ip())
        .filter(ours);
    match reported.find(|ip| !leases.iter().any(|lease| lease.ip == *ip)) {
        Some(ip) => Err(Error::mismatch(format!(
            "container {} has no lease on {ip} in {directory}",
            owner.container
        ))),
        None if leases.is_empty() => Err(Error::mismatch(format!(
            "container {} has no lease in {directory}",
            owner.container
        ))),
        None => Ok(()),
    }
}

fn gc(node: &Node, call: &Call) -> Result<()> {
    let directory = config::directory(call)?;
    let leases = leases_for_gc(node, call, &directory)?;
    reclaim::unlisted(node, call, &leases, |owner| {
        Teardown {
            store: Some(&directory),
            ..Teardown::new(node, owner, Reason::Asked)
        }
        .all()
    })
}

/// The leases that GC must consider, after removing those that name no attachment at all.
pub(crate) fn leases_for_gc(node: &Node, call: &Call, directory: &Path) -> Result<Vec<Lease>> {
    let store = call
        .valid_attachments()?
        .map(|_| Store::open(directory, node.boot()?))
        .transpose()?;
    let Some(mut store) = store.flatten() else {
        return Ok(Vec::new());
    };
    let names_an_owner = |lease: &Lease| {
        lease
            .holder
            .as_ref()
            .is_some_and(|holder| holder.attachment(&call.network).is_some())
    };
    let (leases, debris): (Vec<_>, Vec<_>) = Lease::list(directory)?
        .into_iter()
        .partition(names_an_owner);
    node.in_passing(store.release(&debris));
    Ok(leases)
}

fn status(node: &Node, call: &Call) -> Result<()> {
    readiness(node, call, None)
}

/// STATUS: whether an ADD would get its addresses, counting those that it would reclaim as free.
pub(crate) fn readiness(node: &Node, call: &Call, segment: Option<Segment>) -> Result<()> {
    let (config, judge) = (
        HostLocal::read_ahead(call)?,
        Judge::new(node, &call.network, segment.is_some()),
    );
    check_writable(&config::directory(call)?)?;
    let Some(config) = config else { return Ok(()) };
    let store = Store::open(&config.directory, node.boot()?)?;
    let free = |ip| {
        let Some(lease) = Lease::read(&config.directory, ip)? else {
            return segment.map_or(Ok(true), |it| {
                Ok(it.holder(node, ip)?.is_none() && !it.is_the_nodes(node, ip)?)
            });
        };
        let doomed = || {
            judge
                .fading(&lease)?
                .map_or(Ok(false), |pod| pod.is_doomed(node))
        };
        Ok(node.settings.reclaim && (judge.life(&lease)?.is_dead() || doomed()?))
    };
    match cleat_ipam::choose(&config, |set| store.as_ref()?.last_reserved(set), free)? {
        Err(Blocked::Full(set)) => Err(allocation::full(&config, set).with_code(Code::NOT_READY)),
        _ => Ok(()),
    }
}

/// Fails if no lease could be written in a store.
pub fn check_writable(store: &Path) -> Result<()> {
    let existing = store
        .ancestors()
        .find(|directory| directory.exists())
        .unwrap_or(store);
    let full = statvfs(existing).is_ok_and(|disk| {
        (disk.blocks() > 0 && disk.blocks_free() == 0)
            || (disk.files() > 0 && disk.files_free() == 0)
    });
    if full || access(existing, AccessFlags::W_OK).is_err() {
        let problem = format!(
            "no lease can be written in {}; make it writable, with some free space",
            existing.display()
        );
        return Err(Error::new(Code::NOT_READY, problem));
    }
    Ok(())
}
