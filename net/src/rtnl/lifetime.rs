//! Addresses that the kernel removes after a time.

use std::io;

use ipnetwork::IpNetwork;
use nix::libc::{self, RTM_GETADDR, RTM_NEWADDR};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage, CacheInfo};

use super::address::{Address, HEADER_LENGTH, address_message};
use super::connection::Rtnl;
use super::link::Link;
use super::request::encode;
use crate::attr::Reader;
use crate::error::Doing;

/// The offset of `ifa_valid` in struct ifa_cacheinfo.
const VALID: usize = 4;

/// The seconds that an address has left.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Lifetime(pub u32);

impl Lifetime {
    pub const FOREVER: Lifetime = Lifetime(u32::MAX);
}

fn parse(payload: &[u8]) -> Option<(IpNetwork, Lifetime)> {
    let times = Reader::after(HEADER_LENGTH, payload).get(libc::IFA_CACHEINFO);
    let seconds = times.and_then(|times| Reader::after(VALID, times.0).u32());
    let lifetime = seconds.map_or(Lifetime::FOREVER, Lifetime);
    Some((Address::parse(payload)?.network, lifetime))
}

impl Rtnl {
    /// `None` means that the link lacks the address.
    pub fn lifetime_of(&self, link: &Link, network: IpNetwork) -> io::Result<Option<Lifetime>> {
        let mut query = AddressMessage::default();
        query.header.index = link.index;
        let all = self
            .socket
            .dump(RTM_GETADDR, &encode(&query), parse)
            .doing(format_args!("list the addresses of {}", link.name))?;
        let found = all.into_iter().find(|(found, _)| *found == network);
        Ok(found.map(|(_, lifetime)| lifetime))
    }

    /// Sets an address's lifetime. If the link lacks the address, it is added.
    pub fn assign_for(&self, link: &Link, network: IpNetwork, time: Lifetime) -> io::Result<()> {
        let mut times = CacheInfo::default();
        // The kernel refuses 0.
        times.ifa_valid = time.0.max(1);
        times.ifa_preferred = times.ifa_valid;
        let mut request = address_message(link, network);
        request.attributes.push(AddressAttribute::CacheInfo(times));
        self.socket
            .change(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &encode(&request))
            .doing(format_args!(
                "set the lifetime of {network} on {}",
                link.name
            ))
    }
}
