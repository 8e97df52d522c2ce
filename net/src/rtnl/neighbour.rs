//! How full the neighbour tables are.

use std::io;

use nix::libc::{NUD_PERMANENT, RTM_GETNEIGH, RTM_GETNEIGHTBL};

use super::Rtnl;
use crate::Family;
use crate::attr::Reader;
use crate::error::Doing;

const NDTA_THRESH3: u16 = 4;
const NDTA_CONFIG: u16 = 5;

impl Rtnl {
    /// The entries that count against a family's limit, and that limit. All namespaces share both.
    pub fn neighbour_table(&self, family: Family) -> io::Result<Option<(u32, u32)>> {
        let request = |length: usize| [vec![family.number()], vec![0; length - 1]].concat();
        let action = format_args!("read the neighbour table");
        let tables = self.socket.dump(RTM_GETNEIGHTBL, &request(4), |payload| {
            let attributes = Reader::after(4, payload);
            Reader::after(4, attributes.get(NDTA_CONFIG)?.0)
                .u32()
                .zip(attributes.get(NDTA_THRESH3)?.u32())
        });
        let Some((entries, limit)) = tables.doing(action)?.pop() else {
            return Ok(None);
        };
        // An overlay has a permanent entry for each node, and those are exempt.
        let permanent = self.socket.dump(RTM_GETNEIGH, &request(12), |payload| {
            Reader::after(8, payload)
                .array()
                .filter(|state| u16::from_ne_bytes(*state) & NUD_PERMANENT != 0)
        });
        Ok(Some((
            entries.saturating_sub(permanent.doing(action)?.len() as u32),
            limit,
        )))
    }
}
