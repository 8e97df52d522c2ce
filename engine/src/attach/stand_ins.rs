//! Noticing that another store may have given out a store's addresses.
//!
//! A store that is moved away and back, or whose network has had another name for a while, still has
//! its seal. So each store that is new at its path begins an epoch, and a store's first ADD in an epoch
//! asks the pods what they hold.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use cleat_cni::{IoContext, Result};
use cleat_ipam::digest;
use cleat_ipam::leases::Store;

use crate::node::{Hint, Node};

/// Breaks the seal of `store`, which is at `directory`, unless it has been used in this epoch.
pub fn notice(node: &Node, directory: &Path, store: &mut Store) -> Result<()> {
    let hints = node.hints()?;
    let [a, b, ..] = digest::of(&[&directory.to_string_lossy()]);
    let slot = u16::from_be_bytes([a, b]);
    let identity = identity(directory)?;
    let (last_identity, last_epoch) = hints.store(slot)?;
    let mut epoch = hints.get(Hint::StoresEpoch)?;
    if identity == last_identity && epoch == last_epoch {
        return Ok(());
    }

    store.break_seal();
    if identity != last_identity {
        // A count would need a lock that all the stores share.
        epoch = RandomState::new().hash_one(());
        hints.set(Hint::StoresEpoch, epoch)?;
    }
    hints.set_store(slot, identity, epoch)
}

/// A new directory can get the inode of a deleted one, but not its time of birth.
fn identity(directory: &Path) -> Result<u64> {
    let metadata = directory.metadata().on("read", directory)?;
    let born = metadata.created().unwrap_or(UNIX_EPOCH);
    let born = born.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(metadata.ino().wrapping_add(born.as_nanos() as u64))
}
