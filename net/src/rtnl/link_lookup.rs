//! Finding and listing links.

use std::io;

use nix::errno::Errno;
use nix::libc::{self, RTM_GETLINK};
use rtnetlink::packet_route::link::{LinkAttribute, LinkExtentMask};
use rtnetlink::{LinkMessageBuilder, LinkUnspec};

use super::connection::Rtnl;
use super::link::{HEADER_LENGTH, Link};
use super::request::encode;
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};

/// Starts a query that leaves out the links' statistics, which nothing reads.
fn new_query() -> LinkMessageBuilder<LinkUnspec> {
    let skip_statistics = LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]);
    LinkMessageBuilder::<LinkUnspec>::new().append_extra_attribute(skip_statistics)
}

/// A query about the namespace with this id, or else about the connection's own.
pub(super) fn query_in(nsid: Option<i32>) -> Writer {
    let query = Writer(encode(&new_query().build()));
    match nsid {
        Some(nsid) => query.bytes(libc::IFLA_TARGET_NETNSID, &nsid.to_ne_bytes()),
        None => query,
    }
}

/// Adds a link's name to a request. Only an alternative name can be long.
pub(super) fn naming(request: Writer, name: &str) -> Writer {
    if name.len() < libc::IFNAMSIZ {
        request.text(libc::IFLA_IFNAME, name)
    } else {
        request.text(libc::IFLA_ALT_IFNAME, name)
    }
}

impl Rtnl {
    /// Finds a link by its name or by an alternative name.
    pub fn link(&self, name: &str) -> io::Result<Option<Link>> {
        let query = naming(query_in(None), name);
        self.find_link(&query.0)
            .doing(format_args!("look up the link {name}"))
    }

    /// Finds a link by its index. The kernel reports index 0 where there is no link, so that finds none.
    pub fn link_at(&self, index: u32) -> io::Result<Option<Link>> {
        if index == 0 {
            return Ok(None);
        }
        let query = new_query().index(index).build();
        self.find_link(&encode(&query))
            .doing(format_args!("look up link {index}"))
    }

    /// The end of a veth that lies in another namespace.
    pub fn far_end(&self, link: &Link) -> io::Result<Option<Link>> {
        let Some(index) = link.peer else {
            return Ok(None);
        };
        let Some(nsid) = link.peer_nsid else {
            return Ok(None);
        };
        let by_index = new_query().index(index).build();
        let query = Writer(encode(&by_index)).bytes(libc::IFLA_TARGET_NETNSID, &nsid.to_ne_bytes());
        // EINVAL says that no namespace has this id.
        let found = self
            .find_link(&query.0)
            .tolerate(&[Errno::EINVAL])
            .doing(format_args!("look up the far end of {}", link.name))?;
        Ok(found.flatten())
    }

    /// Finds a link by its name, or by an alternative name, in the namespace with this id.
    pub fn link_in(&self, nsid: i32, name: &str) -> io::Result<Option<Link>> {
        let query = naming(query_in(Some(nsid)), name);
        // EINVAL says that no namespace has this id.
        let found = self
            .find_link(&query.0)
            .tolerate(&[Errno::EINVAL])
            .doing(format_args!("look up the link {name} in namespace {nsid}"))?;
        Ok(found.flatten())
    }

    fn find_link(&self, query: &[u8]) -> io::Result<Option<Link>> {
        self.socket
            .get(RTM_GETLINK, query, Link::parse)
            .tolerate(&[Errno::ENODEV])
    }

    pub fn links(&self) -> io::Result<Vec<Link>> {
        let query = new_query().build();
        self.socket
            .dump(RTM_GETLINK, &encode(&query), Link::parse)
            .doing(format_args!("list the links"))
    }

    /// The links of the namespace with this id. There are none if no namespace has it.
    pub fn links_in(&self, nsid: i32) -> io::Result<Vec<Link>> {
        let links = self
            .socket
            .dump(RTM_GETLINK, &query_in(Some(nsid)).0, Link::parse)
            .tolerate(&[Errno::EINVAL])
            .doing(format_args!("list the links of namespace {nsid}"))?;
        Ok(links.unwrap_or_default())
    }

    /// How many users have made the link promiscuous. [`Link::promiscuous`] counts only an admin.
    pub fn promiscuity(&self, link: &Link) -> io::Result<u32> {
        let parse = |payload: &[u8]| {
            let attributes = Reader::after(HEADER_LENGTH, payload);
            attributes.get(libc::IFLA_PROMISCUITY)?.u32()
        };
        let query = new_query().index(link.index).build();
        self.socket
            .get(RTM_GETLINK, &encode(&query), parse)
            .doing(format_args!("look up the link {}", link.name))
    }

    pub fn ports(&self, bridge: &Link) -> io::Result<Vec<Link>> {
        let query = new_query().controller(bridge.index).build();
        self.socket
            .dump(RTM_GETLINK, &encode(&query), Link::parse)
            .doing(format_args!("list the ports of {}", bridge.name))
    }
}
