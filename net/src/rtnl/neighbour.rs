//! How full the neighbour tables are, and their permanent entries.

use std::io;
use std::net::IpAddr;

use nix::libc::{NDA_DST, NDA_LLADDR, NUD_PERMANENT, RTM_GETNEIGH, RTM_GETNEIGHTBL};

use super::connection::Rtnl;
use super::request::family_header;
use crate::attr::Reader;
use crate::error::Doing;
use crate::family::Family;

/// The size of struct ndtmsg.
const TABLE_HEADER_LENGTH: usize = 4;
const NDTA_THRESH3: u16 = 4;
const NDTA_CONFIG: u16 = 5;
/// Where struct ndt_config holds the number of entries.
const CONFIG_ENTRIES: usize = 4;

// The layout of struct ndmsg.
const ENTRY_LINK: usize = 4;
const ENTRY_STATE: usize = 8;
const ENTRY_HEADER_LENGTH: usize = 12;

struct Usage {
    entries: u32,
    limit: u32,
}

fn parse_usage(payload: &[u8]) -> Option<Usage> {
    let attributes = Reader::after(TABLE_HEADER_LENGTH, payload);
    let config = attributes.get(NDTA_CONFIG)?;
    Some(Usage {
        entries: Reader::after(CONFIG_ENTRIES, config.0).u32()?,
        limit: attributes.get(NDTA_THRESH3)?.u32()?,
    })
}

fn parse_state(payload: &[u8]) -> Option<u16> {
    Reader::after(ENTRY_STATE, payload).u16()
}

pub struct PinnedNeighbour {
    pub link: u32,
    pub ip: IpAddr,
    pub mac: [u8; 6],
}

fn parse_pinned(payload: &[u8]) -> Option<PinnedNeighbour> {
    if parse_state(payload)? & NUD_PERMANENT == 0 {
        return None;
    }
    let attributes = Reader::after(ENTRY_HEADER_LENGTH, payload);
    Some(PinnedNeighbour {
        link: Reader::after(ENTRY_LINK, payload).u32()?,
        ip: attributes.get(NDA_DST)?.ip()?,
        mac: attributes.get(NDA_LLADDR)?.array()?,
    })
}

impl Rtnl {
    /// The permanent entries of both families.
    pub fn pinned_neighbours(&self) -> io::Result<Vec<PinnedNeighbour>> {
        self.socket
            .dump(RTM_GETNEIGH, &[0; ENTRY_HEADER_LENGTH], parse_pinned)
            .doing(format_args!("list the neighbours"))
    }

    /// The entries that count against a family's limit, and that limit. All namespaces share both.
    pub fn neighbour_table(&self, family: Family) -> io::Result<Option<(u32, u32)>> {
        let action = format_args!("read the neighbour table");
        let query = family_header(family, TABLE_HEADER_LENGTH);
        let mut tables = self
            .socket
            .dump(RTM_GETNEIGHTBL, &query, parse_usage)
            .doing(action)?;
        let Some(usage) = tables.pop() else {
            return Ok(None);
        };

        // An overlay has a permanent entry for each node, and those are exempt.
        let query = family_header(family, ENTRY_HEADER_LENGTH);
        let states = self
            .socket
            .dump(RTM_GETNEIGH, &query, parse_state)
            .doing(action)?;
        let permanent = states
            .iter()
            .filter(|state| *state & NUD_PERMANENT != 0)
            .count();
        let counted = usage.entries.saturating_sub(permanent as u32);
        Ok(Some((counted, usage.limit)))
    }
}
