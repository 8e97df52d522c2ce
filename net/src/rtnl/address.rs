//! Addresses on links.

use std::io;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressProtocol,
};
use nix::errno::Errno;
use nix::libc::{self, RTM_DELADDR, RTM_GETADDR, RTM_NEWADDR};

use super::{Link, NEW, Rtnl, encode};
use crate::Family;
use crate::attr::Reader;
use crate::error::{Doing, Tolerate};

const IFA_PROTO: u16 = 11;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub link: u32,
    pub network: IpNetwork,
    /// Who added it, if they said. Linux 5.18 and later keep this.
    pub protocol: u8,
    /// Global in scope: not link-local, not loopback.
    pub global: bool,
    /// Duplicate address detection is running, or has failed.
    pub tentative: bool,
    pub duplicate: bool,
}

impl Address {
    pub(crate) fn parse(payload: &[u8]) -> Option<Address> {
        let [_, prefix, flags, scope] = Reader(payload).array()?;
        let (flags, attributes) = (
            AddressHeaderFlags::from_bits_retain(flags),
            Reader::after(8, payload),
        );
        let ip = attributes
            .get(libc::IFA_LOCAL)
            .or(attributes.get(libc::IFA_ADDRESS))?
            .ip()?;
        Some(Address {
            link: Reader::after(4, payload).u32()?,
            network: IpNetwork::new(ip, prefix).ok()?,
            protocol: attributes.get(IFA_PROTO).and_then(Reader::u8).unwrap_or(0),
            global: scope < libc::RT_SCOPE_LINK,
            tentative: flags.contains(AddressHeaderFlags::Tentative),
            duplicate: flags.contains(AddressHeaderFlags::Dadfailed),
        })
    }
}

/// An address to put on a link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewAddress {
    pub network: IpNetwork,
    /// A mark that says who added the address, or 0 for none.
    pub protocol: u8,
    /// Whether an IPv6 address goes through duplicate address detection before it can be used.
    pub detect_duplicates: bool,
}

impl NewAddress {
    /// An address with no mark and no duplicate address detection.
    pub fn new(network: IpNetwork) -> NewAddress {
        NewAddress {
            network,
            protocol: 0,
            detect_duplicates: false,
        }
    }
}

fn message(link: &Link, network: IpNetwork) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = Family::of(network.ip()).number().into();
    message.header.prefix_len = network.prefix();
    message.header.index = link.index;
    message.attributes = vec![
        AddressAttribute::Local(network.ip()),
        AddressAttribute::Address(network.ip()),
    ];
    message
}

impl Rtnl {
    /// The addresses of all links.
    pub fn all_addresses(&self) -> io::Result<Vec<Address>> {
        self.addresses_of(0)
    }

    /// The addresses of the link that has this index.
    pub fn addresses_of(&self, index: u32) -> io::Result<Vec<Address>> {
        self.dump_addresses(index, None)
            .doing(format_args!("list the addresses"))
    }

    /// The addresses in the namespace that has this id. `None` means that no namespace has.
    pub fn addresses_in(&self, nsid: i32) -> io::Result<Option<Vec<Address>>> {
        let addresses = self
            .dump_addresses(0, Some(nsid))
            .tolerate(&[Errno::EINVAL]);
        addresses.doing(format_args!("list the addresses of namespace {nsid}"))
    }

    fn dump_addresses(&self, index: u32, nsid: Option<i32>) -> io::Result<Vec<Address>> {
        let mut query = AddressMessage::default();
        query.header.index = index;
        query
            .attributes
            .extend(nsid.map(AddressAttribute::TargetNetNsId));
        self.socket
            .dump(RTM_GETADDR, &encode(&query), Address::parse)
    }

    /// Adds an address. Returns false if the link has it already.
    pub fn assign_address(&self, link: &Link, address: &NewAddress) -> io::Result<bool> {
        let NewAddress {
            network,
            protocol,
            detect_duplicates,
        } = *address;
        let mut message = message(link, network);
        match network.broadcast() {
            IpAddr::V4(broadcast) if network.prefix() < 31 => message
                .attributes
                .push(AddressAttribute::Broadcast(broadcast)),
            IpAddr::V6(_) if !detect_duplicates => message.header.flags = AddressHeaderFlags::Nodad,
            _ => {}
        }
        message.attributes.extend(
            (protocol != 0).then_some(AddressAttribute::Protocol(AddressProtocol::Other(protocol))),
        );
        let added = self
            .socket
            .change(RTM_NEWADDR, NEW, &encode(&message))
            .tolerate(&[Errno::EEXIST]);
        Ok(added
            .doing(format_args!("add the address {network} to {}", link.name))?
            .is_some())
    }

    pub fn delete_address(&self, link: &Link, network: IpNetwork) -> io::Result<()> {
        let deleted = self
            .socket
            .change(RTM_DELADDR, 0, &encode(&message(link, network)))
            .tolerate(&[Errno::EADDRNOTAVAIL]);
        deleted.map(drop).doing(format_args!(
            "remove the address {network} from {}",
            link.name
        ))
    }
}
