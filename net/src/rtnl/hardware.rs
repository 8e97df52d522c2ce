//! Links with their hardware addresses, and moving a link to another namespace.

use std::io;

use nix::errno::Errno;
use nix::libc::{self, RTM_GETLINK, RTM_SETLINK};
use rtnetlink::LinkUnspec;

use super::connection::Rtnl;
use super::link::{HEADER_LENGTH, Link};
use super::link_lookup::query_in;
use super::request::encode;
use crate::attr::Reader;
use crate::error::{Doing, Tolerate};
use crate::namespace::Namespace;

/// A link of any hardware. [`Link::mac`] fits only Ethernet: InfiniBand's addresses have 20 bytes,
/// and a CAN link has none.
#[derive(Clone, Debug, Default)]
pub struct AddressedLink {
    pub link: Link,
    pub address: Vec<u8>,
    /// The address that the hardware came with. It is empty for a virtual link.
    pub permanent_address: Vec<u8>,
}

impl AddressedLink {
    pub(crate) fn parse(payload: &[u8]) -> Option<AddressedLink> {
        let attributes = Reader::after(HEADER_LENGTH, payload);
        let bytes = |kind| attributes.get(kind).unwrap_or_default().0.to_vec();
        Some(AddressedLink {
            link: Link::parse(payload)?,
            address: bytes(libc::IFLA_ADDRESS),
            permanent_address: bytes(libc::IFLA_PERM_ADDRESS),
        })
    }
}

impl Rtnl {
    /// The links of the namespace with this id, or else of the connection's own.
    pub fn addressed_links(&self, nsid: Option<i32>) -> io::Result<Vec<AddressedLink>> {
        // EINVAL says that no namespace has this id.
        let links = self
            .socket
            .dump(RTM_GETLINK, &query_in(nsid).0, AddressedLink::parse)
            .tolerate(&[Errno::EINVAL])
            .doing(format_args!("list the links"))?;
        Ok(links.unwrap_or_default())
    }

    /// Moves a link, and gives it `name` there. A `%d` in that stands for the lowest free number.
    /// The link arrives down, with no addresses and no master, and may have another index.
    pub fn move_link(&self, link: &Link, to: &Namespace, name: &str) -> io::Result<()> {
        let request = LinkUnspec::new_with_index(link.index)
            .setns_by_fd(to.descriptor())
            .name(name.to_owned())
            .build();
        self.socket
            .change(RTM_SETLINK, 0, &encode(&request))
            .doing(format_args!("move {} to another namespace", link.name))
    }
}
