//! STATUS for a lease store: whether an ADD would get its addresses.

use std::path::Path;

use cleat_cni::{Call, Code, Error, Result};
use cleat_ipam::leases::{Lease, Store};
use cleat_ipam::{Blocked, HostLocal, config};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

use super::allocation::range_is_full;
use super::unleased::{Ranges, Search};
use crate::claims::Segment;
use crate::liveness::{self, LeaseJudge, Unwitnessed};
use crate::node::Node;
use crate::record::Record;

/// Addresses that an ADD would reclaim count as free. `segment` is where the ADD would claim its
/// addresses, if the pod would get a host link of ours.
pub fn check_store(
    node: &Node,
    call: &Call,
    segment: Option<Segment>,
    unwitnessed: Unwitnessed,
) -> Result<()> {
    let config = HostLocal::read_ahead(call)?;
    check_writable(&config::directory(call)?)?;
    let Some(config) = config else {
        // The ranges come only with an ADD, from the runtime.
        return Ok(());
    };
    let judge = LeaseJudge::new(node, &call.network, unwitnessed);
    let store = Store::open(&config.directory, node.boot()?)?;

    let ranges = Ranges {
        node,
        network: &call.network,
        config: &config,
        segment,
    };
    let mut search = Search::new(ranges, store.as_ref())?;

    let last_reserved = |index| store.as_ref()?.last_reserved(index);
    let is_free = |ip| match Lease::read(&config.directory, ip)? {
        Some(lease) => would_be_reclaimed(node, &judge, &lease),
        None => Ok(!search.is_in_use(ip)?),
    };
    let chosen = cleat_ipam::choose(&config, last_reserved, is_free);
    if let Err(Blocked::Full(index)) = chosen.map_err(|error| error.with_code(Code::NOT_READY))?
        && !serves_kubernetes(node, &judge, &config.directory)?
    {
        return Err(range_is_full(&config, index).with_code(Code::NOT_READY));
    }
    Ok(())
}

/// CRI-O takes a failed STATUS for a broken node, and then deletes no pod. So a range that
/// Kubernetes has filled could never be emptied again.
fn serves_kubernetes(node: &Node, judge: &LeaseJudge, store: &Path) -> Result<bool> {
    for lease in Lease::list(store)? {
        let record = match judge.tag(&lease) {
            Some(tag) => Record::load(node, &tag)?,
            None => None,
        };
        if liveness::has_pod_name(&lease) || record.is_some_and(|record| record.pod.is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn would_be_reclaimed(node: &Node, judge: &LeaseJudge, lease: &Lease) -> Result<bool> {
    if !node.settings.reclaim {
        return Ok(false);
    }
    if judge.life(lease)?.is_dead() {
        return Ok(true);
    }
    match judge.suspect(lease)? {
        Some(suspect) => suspect.is_dying(node),
        None => Ok(false),
    }
}

/// Fails if no lease could be written in a store, which need not exist yet.
pub fn check_writable(store: &Path) -> Result<()> {
    let mut ancestors = store.ancestors();
    let existing = ancestors.find(|path| path.exists()).unwrap_or(store);
    if is_full(existing) || access(existing, AccessFlags::W_OK).is_err() {
        let problem = format!(
            "no lease can be written in {}; make it writable, with some free space",
            existing.display()
        );
        return Err(Error::new(Code::NOT_READY, problem));
    }
    Ok(())
}

/// A file system that counts no blocks, or no inodes, has no limit on them.
fn is_full(directory: &Path) -> bool {
    let Ok(disk) = statvfs(directory) else {
        return false;
    };
    let lacks_blocks = disk.blocks() > 0 && disk.blocks_free() == 0;
    let lacks_inodes = disk.files() > 0 && disk.files_free() == 0;
    lacks_blocks || lacks_inodes
}
