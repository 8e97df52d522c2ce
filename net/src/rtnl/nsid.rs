//! The identity of namespaces. An id is how one namespace refers to another, and ends with either.

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{self, RTM_GETNSID, RTM_NEWNSID};
use rtnetlink::packet_route::nsid::{NsidAttribute, NsidMessage};

use super::connection::Rtnl;
use super::request::encode;
use crate::attr::Reader;
use crate::error::{Doing, Tolerate};
use crate::namespace::{self, Namespace};

/// The size of struct rtgenmsg, with its padding.
const HEADER_LENGTH: usize = 4;
const NETNSA_NSID: u16 = 1;
const SO_NETNS_COOKIE: libc::c_int = 71;

fn nsid_request(attributes: impl IntoIterator<Item = NsidAttribute>) -> Vec<u8> {
    let mut message = NsidMessage::default();
    message.attributes.extend(attributes);
    encode(&message)
}

fn parse(payload: &[u8]) -> Option<i32> {
    Reader::after(HEADER_LENGTH, payload)
        .get(NETNSA_NSID)?
        .i32()
}

fn by_descriptor(namespace: &Namespace) -> NsidAttribute {
    NsidAttribute::Fd(namespace.descriptor().cast_unsigned())
}

impl Rtnl {
    /// Gives `namespace` the id `wanted`. Returns false if it has an id already, or another has that one.
    pub fn assign_nsid(&self, namespace: &Namespace, wanted: i32) -> io::Result<bool> {
        let request = nsid_request([by_descriptor(namespace), NsidAttribute::Id(wanted)]);
        let assigned = self
            .socket
            .change(RTM_NEWNSID, 0, &request)
            .tolerate(&[Errno::EEXIST])
            .doing(format_args!("give the pod's namespace an id"))?;
        Ok(assigned.is_some())
    }

    /// The id of `namespace`, if it has one.
    pub fn nsid_of(&self, namespace: &Namespace) -> io::Result<Option<i32>> {
        let query = nsid_request([by_descriptor(namespace)]);
        let nsid = self
            .socket
            .get(RTM_GETNSID, &query, parse)
            .doing(format_args!("read a namespace's id"))?;
        // The kernel reports a negative id for a namespace that has none.
        if nsid < 0 { Ok(None) } else { Ok(Some(nsid)) }
    }

    /// Whether a living namespace has this id.
    pub fn nsid_exists(&self, nsid: i32) -> io::Result<bool> {
        let query = nsid_request([NsidAttribute::Id(nsid)]);
        let found = self
            .socket
            .get(RTM_GETNSID, &query, parse)
            .tolerate(&[Errno::ENOENT])
            .doing(format_args!("look up namespace {nsid}"))?;
        Ok(found.is_some())
    }

    /// The stamp of the namespace that has this id: the id by which that namespace knows itself.
    /// `None` means that no namespace has the id, or that the one which has it has no stamp.
    pub fn stamp_of(&self, nsid: i32) -> io::Result<Option<i32>> {
        let query = nsid_request([NsidAttribute::Id(nsid), NsidAttribute::TargetNsid(nsid)]);
        // The error for a namespace that is gone depends on the moment at which it went.
        let stamp = match self.socket.get(RTM_GETNSID, &query, parse) {
            Err(_) if !self.nsid_exists(nsid)? => return Ok(None),
            answer => answer.doing(format_args!("read the stamp of namespace {nsid}"))?,
        };
        if stamp < 0 { Ok(None) } else { Ok(Some(stamp)) }
    }

    pub fn nsids(&self) -> io::Result<Vec<i32>> {
        self.socket
            .dump(RTM_GETNSID, &nsid_request([]), parse)
            .doing(format_args!("list the namespace ids"))
    }

    /// A name for the caller's own namespace, unique within this boot.
    ///
    /// Before Linux 5.14 there is no cookie, and the inode stands in. An inode is reused only after its
    /// namespace is destroyed, and that takes both ends of its veths and all of its rules along.
    #[expect(unsafe_code, reason = "nix has no wrapper for SO_NETNS_COOKIE")]
    pub fn own_identity(&self) -> io::Result<String> {
        let mut cookie = 0u64;
        let mut size = size_of::<u64>() as libc::socklen_t;
        let socket = self.socket.inner.as_raw_fd();
        // SAFETY: the kernel writes at most `size` bytes, which is the size of `cookie`.
        let status = unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                SO_NETNS_COOKIE,
                (&raw mut cookie).cast(),
                &raw mut size,
            )
        };
        match Errno::result(status) {
            Ok(_) => Ok(format!("c{cookie}")),
            Err(Errno::ENOPROTOOPT) => Ok(format!("i{}", namespace::own_inode()?)),
            Err(errno) => Err(errno).doing(format_args!("read the namespace's cookie")),
        }
    }
}
