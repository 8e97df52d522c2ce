//! The list of addresses that running pods hold with no lease, as after a store was lost.
//!
//! Nothing says whose they are, so no DEL could end a lease that was written for them. The list
//! only says which addresses must be looked for in the kernel before they are given out. It has
//! one address on each line, and does not exist while it is empty.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result, text};

use super::witness_file::WITNESS_DIRECTORY;
use crate::files;

fn path(directory: &Path) -> PathBuf {
    directory.join(WITNESS_DIRECTORY).join("unleased.1")
}

pub(super) fn read(directory: &Path) -> Result<BTreeSet<IpAddr>> {
    let contents = text::read_file(&path(directory))?.unwrap_or_default();
    let lines = contents.lines();
    Ok(lines.filter_map(|line| line.parse().ok()).collect())
}

/// A kill in the middle of this leaves the store unsealed, and then the list is made again.
pub(super) fn write(directory: &Path, addresses: &BTreeSet<IpAddr>) -> Result<()> {
    let path = path(directory);
    if addresses.is_empty() {
        return files::remove(&path);
    }
    let lines: Vec<String> = addresses.iter().map(IpAddr::to_string).collect();
    fs::write(&path, lines.join("\n")).on("write", &path)
}
