//! The packet sockets of the calling thread's namespace.

use std::{fs, io};

use nix::errno::Errno;

use crate::error::Tolerate;

const LISTING: &str = "/proc/thread-self/net/packet";
const PROTOCOL_COLUMN: usize = 3;
const LINK_COLUMN: usize = 4;
/// `ETH_P_ALL`, as the listing writes it.
const EVERY_PROTOCOL: &str = "0003";

/// Whether some socket receives every frame of the link with this index.
pub fn read_all_of(link: u32) -> io::Result<bool> {
    // A kernel without packet sockets has no listing.
    let listing = fs::read_to_string(LISTING).tolerate(&[Errno::ENOENT])?;
    let index = link.to_string();
    Ok(listing.unwrap_or_default().lines().any(|line| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        columns.get(PROTOCOL_COLUMN) == Some(&EVERY_PROTOCOL)
            && columns.get(LINK_COLUMN) == Some(&index.as_str())
    }))
}
