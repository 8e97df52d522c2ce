//! The MACs that links listen to beside their own.

use std::io;

use nix::libc::{self, RTM_GETNEIGH};

use super::connection::Rtnl;
use crate::attr::Reader;
use crate::error::Doing;

// The layout of struct ndmsg.
const HEADER_INDEX: usize = 4;
const HEADER_FLAGS: usize = 10;
const HEADER_LENGTH: usize = 12;

const MULTICAST_BIT: u8 = 0x01;

/// A master has one for each of its macvlans that is up, in whichever namespace that is. An admin
/// or a bridge may have added others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FurtherMac {
    pub link: u32,
    pub mac: [u8; 6],
}

impl FurtherMac {
    pub(crate) fn parse(payload: &[u8]) -> Option<FurtherMac> {
        let flags = Reader::after(HEADER_FLAGS, payload).u8()?;
        let attributes = Reader::after(HEADER_LENGTH, payload);
        let mac: [u8; 6] = attributes.get(libc::NDA_LLADDR)?.array()?;
        // A tunnel lists the MACs of other machines in the same way, each with a destination.
        let is_remote = attributes.get(libc::NDA_DST).is_some();
        if flags & libc::NTF_SELF == 0 || is_remote || mac[0] & MULTICAST_BIT != 0 {
            return None;
        }
        let link = Reader::after(HEADER_INDEX, payload).u32()?;
        Some(FurtherMac { link, mac })
    }
}

impl Rtnl {
    pub fn further_macs(&self) -> io::Result<Vec<FurtherMac>> {
        let mut query = [0; HEADER_LENGTH];
        query[0] = libc::AF_BRIDGE as u8;
        self.socket
            .dump(RTM_GETNEIGH, &query, FurtherMac::parse)
            .doing(format_args!("list the MACs that the links listen to"))
    }
}
