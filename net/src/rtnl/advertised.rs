//! Links that take their IPv6 routes from a router's advertisements.

use std::io;

use nix::libc::{self, RTM_GETLINK};

use super::connection::Rtnl;
use super::link::{HEADER_LENGTH, Link};
use super::link_lookup::query_in;
use crate::attr::Reader;
use crate::error::Doing;

// These are from linux/if_link.h and net/if_inet6.h.
const IFLA_INET6_FLAGS: u16 = 1;
const IF_RA_RCVD: u32 = 0x20;

impl Rtnl {
    /// The links on which the kernel has accepted an advertisement since they came up.
    pub fn advertised_links(&self) -> io::Result<Vec<Link>> {
        let parse = |payload: &[u8]| {
            let families = Reader::after(HEADER_LENGTH, payload).get(libc::IFLA_AF_SPEC)?;
            let ipv6 = families.get(libc::AF_INET6 as u16)?;
            let flags = ipv6.get(IFLA_INET6_FLAGS)?.u32()?;
            Link::parse(payload).filter(|_| flags & IF_RA_RCVD != 0)
        };
        self.socket
            .dump(RTM_GETLINK, &query_in(None).0, parse)
            .doing(format_args!("list the links"))
    }
}
