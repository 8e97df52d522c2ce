//! The `last_reserved_ip.<range set>` files, from which allocation goes on in round-robin order.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result};

use crate::files;

const NAME_PREFIX: &str = "last_reserved_ip";
const FILE_MODE: u32 = 0o600;

/// Every address that the store's `last_reserved_ip` files name.
pub fn last_reserved_addresses(directory: &Path) -> Result<Vec<IpAddr>> {
    let mut addresses = Vec::new();
    for name in files::names(directory)? {
        if name.starts_with(NAME_PREFIX)
            && let Some(ip) = read_address(&directory.join(name))
        {
            addresses.push(ip);
        }
    }
    Ok(addresses)
}

pub(super) fn read(directory: &Path, set: usize) -> Option<IpAddr> {
    read_address(&path(directory, set))
}

/// Rewrites the file in place, which costs a twentieth of a rename or of a truncation to nothing.
pub(super) fn write(directory: &Path, set: usize, ip: IpAddr) -> Result<()> {
    let path = path(directory, set);
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(FILE_MODE)
        .open(&path)
        .on("open", &path)?;
    let text = ip.to_string();
    file.write_all(text.as_bytes()).on("write", &path)?;

    // The previous address may have been longer.
    let length = text.len() as u64;
    if file.metadata().on("read", &path)?.len() > length {
        file.set_len(length).on("write", &path)?;
    }
    Ok(())
}

fn path(directory: &Path, set: usize) -> PathBuf {
    directory.join(format!("{NAME_PREFIX}.{set}"))
}

fn read_address(path: &Path) -> Option<IpAddr> {
    let contents = fs::read_to_string(path).ok()?;
    contents.trim().parse().ok()
}
