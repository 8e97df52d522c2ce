//! A namespace's IP settings, read over netlink.

use std::io;

use nix::libc::RTM_GETNETCONF;

use super::connection::Rtnl;
use super::request::family_header;
use crate::attr::{Reader, Writer};
use crate::error::Doing;
use crate::family::Family;

/// The size of struct netconfmsg, which holds only the family, with its padding.
const HEADER_LENGTH: usize = 4;
const NETCONFA_IFINDEX: u16 = 1;
const NETCONFA_FORWARDING: u16 = 2;
const NETCONFA_IFINDEX_ALL: i32 = -1;

impl Rtnl {
    /// Whether the namespace is a router. Opening the sysctl would cost more with every namespace on the machine.
    pub fn forwards(&self, family: Family) -> io::Result<bool> {
        let header = family_header(family, HEADER_LENGTH);
        let query = Writer(header).bytes(NETCONFA_IFINDEX, &NETCONFA_IFINDEX_ALL.to_ne_bytes());
        let forwarding = self
            .socket
            .get(RTM_GETNETCONF, &query.0, parse_forwarding)
            .doing(format_args!("read whether forwarding is on"))?;
        Ok(forwarding != 0)
    }
}

fn parse_forwarding(payload: &[u8]) -> Option<u32> {
    let attributes = Reader::after(HEADER_LENGTH, payload);
    attributes.get(NETCONFA_FORWARDING)?.u32()
}
