//! VRFs: links that give their members a routing table of their own.

use std::io;

use nix::libc::{self, RTM_GETADDR, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK};
use rtnetlink::packet_route::address::AddressMessage;
use rtnetlink::packet_route::link::LinkMessage;
use rtnetlink::{LinkUnspec, LinkVrf};

use super::address::Address;
use super::connection::Rtnl;
use super::link::{HEADER_LENGTH, Link};
use super::request::{CREATE_NEW, encode};
use crate::attr::Reader;
use crate::error::Doing;

const IFLA_VRF_TABLE: u16 = 1;

#[derive(Clone, Debug)]
pub struct Vrf {
    pub link: Link,
    pub table: u32,
}

impl Vrf {
    /// `None` for a link of another kind.
    pub(crate) fn parse(payload: &[u8]) -> Option<Vrf> {
        let link = Link::parse(payload).filter(|link| link.kind == "vrf")?;
        let table = Reader::after(HEADER_LENGTH, payload)
            .get(libc::IFLA_LINKINFO)?
            .get(libc::IFLA_INFO_DATA)?
            .get(IFLA_VRF_TABLE)?
            .u32()?;
        Some(Vrf { link, table })
    }
}

fn parse_if_permanent(payload: &[u8]) -> Option<Address> {
    let [_family, _prefix, flags] = Reader(payload).array()?;
    if u32::from(flags) & libc::IFA_F_PERMANENT == 0 {
        return None;
    }
    Address::parse(payload)
}

impl Rtnl {
    /// The link's addresses that have no lifetime. Those that a router advertised have one.
    pub fn permanent_addresses_of(&self, link: &Link) -> io::Result<Vec<Address>> {
        let mut query = AddressMessage::default();
        query.header.index = link.index;
        self.socket
            .dump(RTM_GETADDR, &encode(&query), parse_if_permanent)
            .doing(format_args!("list the addresses"))
    }

    pub fn vrfs(&self) -> io::Result<Vec<Vrf>> {
        self.socket
            .dump(RTM_GETLINK, &encode(&LinkMessage::default()), Vrf::parse)
            .doing(format_args!("list the VRFs"))
    }

    pub fn vrf(&self, name: &str) -> io::Result<Option<Vrf>> {
        let mut vrfs = self.vrfs()?.into_iter();
        Ok(vrfs.find(|vrf| vrf.link.name == name))
    }

    /// Creates a VRF that is up.
    pub fn add_vrf(&self, name: &str, table: u32) -> io::Result<()> {
        let request = LinkVrf::new(name, table).up().build();
        self.socket
            .change(RTM_NEWLINK, CREATE_NEW, &encode(&request))
            .doing(format_args!("create the VRF {name}"))
    }

    /// The kernel takes the link down and up again, which removes its routes from every table.
    pub fn join_vrf(&self, link: &Link, vrf: &Vrf) -> io::Result<()> {
        self.set_master(link, &vrf.link)
    }

    /// This too takes the link down and up again.
    pub fn leave_vrf(&self, link: &Link) -> io::Result<()> {
        let request = LinkUnspec::new_with_index(link.index)
            .nocontroller()
            .build();
        self.socket
            .change(RTM_SETLINK, 0, &encode(&request))
            .doing(format_args!("take {} out of its VRF", link.name))
    }
}
