//! What two of a link's sysctls do, asked for over netlink.
//!
//! The kernel keeps all namespaces' files of one name under /proc/sys/net in one hash chain. So each
//! pod in which such a file has been opened slows down the next lookup, on the whole node.

use std::io;
use std::net::Ipv6Addr;

use ipnetwork::IpNetwork;
use nix::libc::{AF_INET, IFLA_AF_SPEC, RTM_SETLINK};
use rtnetlink::LinkUnspec;

use super::address::NewAddress;
use super::connection::Rtnl;
use super::link::{IFLA_INET_CONF, Link};
use super::request::encode;
use crate::attr::Writer;
use crate::error::Doing;

const IPV4_DEVCONF_ARP_NOTIFY: u16 = 22;
const LINK_LOCAL_PREFIX: u8 = 64;
/// An IPv6 address has this bit of a MAC's first byte inverted.
const LOCALLY_ADMINISTERED: u8 = 2;

impl Rtnl {
    /// Turns on `arp_notify`: the link announces its IPv4 addresses when it comes up or its MAC is set.
    pub fn turn_on_arp_notify(&self, link: &Link) -> io::Result<()> {
        let setting = Writer::default().bytes(IPV4_DEVCONF_ARP_NOTIFY, &1_u32.to_ne_bytes());
        let of_ipv4 = Writer::default().nested(IFLA_INET_CONF, &setting);
        let families = Writer::default().nested(AF_INET as u16, &of_ipv4);
        let request = Writer(encode(&LinkUnspec::new_with_index(link.index).build()))
            .nested(IFLA_AF_SPEC, &families);
        self.socket
            .change(RTM_SETLINK, 0, &request.0)
            .doing(format_args!("turn on arp_notify of {}", link.name))
    }

    /// Gives a link that is still down the link-local address that the kernel would make of its MAC.
    /// It is usable at once, as with `accept_dad` 0.
    pub fn assign_link_local(&self, link: &Link) -> io::Result<()> {
        let network = IpNetwork::new(link_local_of(link.mac).into(), LINK_LOCAL_PREFIX);
        self.assign_address(link, &NewAddress::new(network.map_err(io::Error::other)?))?;
        Ok(())
    }
}

fn link_local_of(mac: [u8; 6]) -> Ipv6Addr {
    let [first, b, c, d, e, f] = mac;
    let a = first ^ LOCALLY_ADMINISTERED;
    let identifier = u64::from_be_bytes([a, b, c, 0xff, 0xfe, d, e, f]);
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(identifier))
}
