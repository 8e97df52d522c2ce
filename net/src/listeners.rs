//! The sockets that wait for calls in the calling thread's namespace, and the programs that hold them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;

use nix::errno::Errno;

use crate::error::Tolerate;
use crate::family::ip_from;
use crate::namespace;

/// How the kernel's listings write the state of a TCP socket that listens.
const LISTENING: &str = "0A";
/// The same for a UDP socket that is not connected.
const UNCONNECTED: &str = "07";

const ADDRESS_COLUMN: usize = 1;
const STATE_COLUMN: usize = 3;
const INODE_COLUMN: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listener {
    /// `::` may stand for all IPv4 addresses too.
    pub address: SocketAddr,
    pub inode: u64,
}

pub fn tcp() -> io::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for name in ["tcp", "tcp6"] {
        // Listeners come first, and a busy node has very many connections after them.
        listeners.extend(lines_of(name)?.map_while(|line| parse(&line, LISTENING)));
    }
    Ok(listeners)
}

pub fn udp() -> io::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for name in ["udp", "udp6"] {
        listeners.extend(lines_of(name)?.filter_map(|line| parse(&line, UNCONNECTED)));
    }
    Ok(listeners)
}

/// The lines after the heading. A kernel without IPv6 has no listing for it.
fn lines_of(name: &str) -> io::Result<impl Iterator<Item = String>> {
    let file = File::open(format!("/proc/thread-self/net/{name}")).tolerate(&[Errno::ENOENT])?;
    let lines = file
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines());
    Ok(lines.map_while(Result::ok).skip(1))
}

fn parse(line: &str, state: &str) -> Option<Listener> {
    /// An address is written as 32-bit numbers in the machine's byte order.
    const DIGITS_OF_A_NUMBER: usize = 8;
    let columns: Vec<&str> = line.split_whitespace().collect();
    if *columns.get(STATE_COLUMN)? != state {
        return None;
    }
    let (digits, port) = columns.get(ADDRESS_COLUMN)?.split_once(':')?;
    let mut octets = Vec::new();
    for start in (0..digits.len()).step_by(DIGITS_OF_A_NUMBER) {
        let number = digits.get(start..start + DIGITS_OF_A_NUMBER)?;
        octets.extend(u32::from_str_radix(number, 16).ok()?.to_ne_bytes());
    }
    let ip = ip_from(&octets)?.to_canonical();
    Some(Listener {
        address: SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?),
        inode: columns.get(INODE_COLUMN)?.parse().ok()?,
    })
}

/// The name of a program that holds each socket, by the socket's inode. Only the programs that
/// `is_wanted` accepts are looked at, since each takes a system call for every file that it has open.
pub fn holders(is_wanted: impl Fn(&str) -> bool) -> io::Result<HashMap<u64, String>> {
    let mut holders = HashMap::new();
    for process in namespace::processes()? {
        let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
        let name = name.trim_end();
        if !is_wanted(name) {
            continue;
        }
        let Ok(descriptors) = fs::read_dir(process.join("fd")) else {
            continue;
        };
        for descriptor in descriptors.flatten() {
            let target = fs::read_link(descriptor.path()).unwrap_or_default();
            if let Some(inode) = inode_of_socket(&target.to_string_lossy()) {
                holders.insert(inode, name.to_owned());
            }
        }
    }
    Ok(holders)
}

fn inode_of_socket(target: &str) -> Option<u64> {
    let digits = target.strip_prefix("socket:[")?.strip_suffix(']')?;
    digits.parse().ok()
}
