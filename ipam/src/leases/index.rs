//! The witness files as an index from holders to leases: using it, and keeping it true.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result};

use super::holder::Holder;
use super::lease::{self, Lease, UNFINISHED_PREFIX};
use super::witness_file::{self, WITNESS_DIRECTORY, WitnessFile};
use crate::files;

/// The leases that the index lists for `holder`, and that do name it.
pub(super) fn leases_of(directory: &Path, holder: &Holder) -> Result<Vec<Lease>> {
    let mut leases = Vec::new();
    for file in witness_file::read_all(directory, holder) {
        let Some(lease) = Lease::read(directory, file.ip)? else {
            continue;
        };
        if lease.holder.as_ref() == Some(holder) && !leases.contains(&lease) {
            leases.push(lease);
        }
    }
    Ok(leases)
}

/// Makes the witness files match `leases`, and removes the files that killed calls left unfinished.
pub(super) fn rebuild(directory: &Path, leases: &[Lease]) -> Result<()> {
    let witness_directory = directory.join(WITNESS_DIRECTORY);
    fs::create_dir_all(&witness_directory).on("create", &witness_directory)?;

    let wanted = wanted_files(directory, leases);
    for (path, file) in &wanted {
        write_if_different(&witness_directory, path, file)?;
    }
    for name in files::names(&witness_directory)? {
        let path = witness_directory.join(name);
        if !wanted.contains_key(&path) {
            files::remove(&path)?;
        }
    }
    remove_unfinished(directory)
}

/// Removes the files that killed calls left unfinished.
pub(super) fn remove_unfinished(directory: &Path) -> Result<()> {
    for name in files::names(directory)? {
        if name.starts_with(UNFINISHED_PREFIX) {
            files::remove(&directory.join(name))?;
        }
    }
    Ok(())
}

/// The witness file that each lease with a holder should have, by its path.
fn wanted_files(directory: &Path, leases: &[Lease]) -> HashMap<PathBuf, WitnessFile> {
    let mut wanted = HashMap::new();
    let mut next_slots: HashMap<&Holder, usize> = HashMap::new();
    for lease in leases {
        let Some(holder) = &lease.holder else {
            continue;
        };
        let next_slot = next_slots.entry(holder).or_default();
        let path = witness_file::path(directory, holder, *next_slot);
        *next_slot += 1;
        let file = WitnessFile {
            ip: lease.ip,
            identity: lease.identity.clone(),
            witness: lease.witness.clone(),
        };
        wanted.insert(path, file);
    }
    wanted
}

/// Replaces the witness file at `path` in one step, unless it is right already.
fn write_if_different(witness_directory: &Path, path: &Path, file: &WitnessFile) -> Result<()> {
    let target = PathBuf::from(file.to_string());
    if fs::read_link(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    let unfinished = witness_directory.join(UNFINISHED_PREFIX);
    files::remove(&unfinished)?;
    symlink(target, &unfinished).on("write", path)?;
    fs::rename(&unfinished, path).on("write", path)
}

/// Removes the holder's witness files whose leases are gone.
///
/// It goes from the last slot down and stops at the first file that is still true, because a gap
/// in the slots would hide the files after it.
pub(super) fn remove_stale(directory: &Path, holder: &Holder) -> Result<()> {
    let slots = witness_file::read_slots(directory, holder);
    for (slot, file) in slots.iter().enumerate().rev() {
        if let Some(file) = file
            && describes_existing_lease(directory, file)
        {
            break;
        }
        files::remove(&witness_file::path(directory, holder, slot))?;
    }
    Ok(())
}

fn describes_existing_lease(directory: &Path, file: &WitnessFile) -> bool {
    fs::metadata(lease::path(directory, file.ip))
        .is_ok_and(|metadata| lease::identity(&metadata) == file.identity)
}
