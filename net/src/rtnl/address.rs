//! Addresses on links.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnetwork::IpNetwork;
use nix::errno::Errno;
use nix::libc::{self, RTM_DELADDR, RTM_GETADDR, RTM_NEWADDR};
use rtnetlink::AddressMessageBuilder;
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressProtocol,
};

use super::connection::Rtnl;
use super::link::Link;
use super::request::{CREATE_NEW, encode};
use crate::attr::Reader;
use crate::error::{Doing, Tolerate};

// The layout of struct ifaddrmsg.
const HEADER_INDEX: usize = 4;
pub(super) const HEADER_LENGTH: usize = 8;

const IFA_PROTO: u16 = 11;
const IFAPROT_UNSPEC: u8 = 0;
/// An IPv4 subnet with a longer prefix has no broadcast address.
const LONGEST_BROADCAST_PREFIX: u8 = 30;

/// An address that a link has.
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
    /// Duplicate address detection has failed.
    pub duplicate: bool,
}

impl Address {
    pub(crate) fn parse(payload: &[u8]) -> Option<Address> {
        let [_family, prefix, flags, scope] = Reader(payload).array()?;
        let flags = AddressHeaderFlags::from_bits_retain(flags);
        let attributes = Reader::after(HEADER_LENGTH, payload);
        let protocol = attributes.get(IFA_PROTO).and_then(Reader::u8);
        let ip = attributes
            .get(libc::IFA_LOCAL)
            .or(attributes.get(libc::IFA_ADDRESS))?
            .ip()?;
        Some(Address {
            link: Reader::after(HEADER_INDEX, payload).u32()?,
            network: IpNetwork::new(ip, prefix).ok()?,
            protocol: protocol.unwrap_or(IFAPROT_UNSPEC),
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
            protocol: IFAPROT_UNSPEC,
            detect_duplicates: false,
        }
    }
}

/// A message about one address of a link. In IPv4 it also names the subnet's broadcast address.
pub(super) fn address_message(link: &Link, network: IpNetwork) -> AddressMessage {
    let mut message = match network {
        IpNetwork::V4(network) => AddressMessageBuilder::<Ipv4Addr>::new()
            .index(link.index)
            .address(network.ip(), network.prefix())
            .build(),
        IpNetwork::V6(network) => AddressMessageBuilder::<Ipv6Addr>::new()
            .index(link.index)
            .address(network.ip(), network.prefix())
            .build(),
    };
    // The builder leaves a multicast address out, and a deletion that names no address removes the link's
    // first one.
    if network.ip().is_multicast() {
        message.attributes = address_attributes(network);
    }
    message
}

/// The attributes that the builder writes for a unicast address.
fn address_attributes(network: IpNetwork) -> Vec<AddressAttribute> {
    let mut attributes = vec![
        AddressAttribute::Address(network.ip()),
        AddressAttribute::Local(network.ip()),
    ];
    if let IpNetwork::V4(network) = network
        && network.prefix() <= LONGEST_BROADCAST_PREFIX
    {
        attributes.push(AddressAttribute::Broadcast(network.broadcast()));
    }
    attributes
}

impl Rtnl {
    /// The addresses of all links.
    pub fn all_addresses(&self) -> io::Result<Vec<Address>> {
        self.dump_addresses(&AddressMessage::default())
            .doing(format_args!("list the addresses"))
    }

    /// The addresses of the link that has this index.
    pub fn addresses_of(&self, index: u32) -> io::Result<Vec<Address>> {
        // The builder would limit the query to one family.
        let mut query = AddressMessage::default();
        query.header.index = index;
        self.dump_addresses(&query)
            .doing(format_args!("list the addresses"))
    }

    /// The addresses in the namespace that has this id. `None` means that no namespace has.
    pub fn addresses_in(&self, nsid: i32) -> io::Result<Option<Vec<Address>>> {
        let mut query = AddressMessage::default();
        query.attributes.push(AddressAttribute::TargetNetNsId(nsid));
        self.dump_addresses(&query)
            .tolerate(&[Errno::EINVAL])
            .doing(format_args!("list the addresses of namespace {nsid}"))
    }

    fn dump_addresses(&self, query: &AddressMessage) -> io::Result<Vec<Address>> {
        self.socket
            .dump(RTM_GETADDR, &encode(query), Address::parse)
    }

    /// Adds an address. Returns false if the link has it already.
    pub fn assign_address(&self, link: &Link, address: &NewAddress) -> io::Result<bool> {
        let network = address.network;
        let mut request = address_message(link, network);
        if network.is_ipv6() && !address.detect_duplicates {
            request.header.flags = AddressHeaderFlags::Nodad;
        }
        if address.protocol != IFAPROT_UNSPEC {
            let protocol = AddressProtocol::Other(address.protocol);
            request
                .attributes
                .push(AddressAttribute::Protocol(protocol));
        }
        let added = self
            .socket
            .change(RTM_NEWADDR, CREATE_NEW, &encode(&request))
            .tolerate(&[Errno::EEXIST])
            .doing(format_args!("add the address {network} to {}", link.name))?;
        Ok(added.is_some())
    }

    /// Removes an address. One that is gone already is no error.
    pub fn delete_address(&self, link: &Link, network: IpNetwork) -> io::Result<()> {
        let request = address_message(link, network);
        self.socket
            .change(RTM_DELADDR, 0, &encode(&request))
            .tolerate(&[Errno::EADDRNOTAVAIL])
            .doing(format_args!(
                "remove the address {network} from {}",
                link.name
            ))?;
        Ok(())
    }
}
