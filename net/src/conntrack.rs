//! Tracked connections.

use std::io;
use std::net::SocketAddr;

use netlink_sys::protocols::NETLINK_NETFILTER;
use nix::errno::Errno;

use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};
use crate::netlink::Socket;
use crate::{Family, sysctl};

const GET: u16 = 1 << 8 | 1;
const DELETE: u16 = 1 << 8 | 2;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_ID: u16 = 12;
const CTA_ZONE: u16 = 18;

#[derive(Clone, Debug)]
pub struct Flow {
    pub protocol: u8,
    /// The first packet's source and destination. Ports are 0 in a protocol that has none.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Where the first packet went, after any rewriting.
    pub responder: SocketAddr,
}

impl Flow {
    pub(crate) fn parse(payload: &[u8]) -> Option<Flow> {
        let attributes = Reader::after(4, payload);
        let (original, reply) = (
            attributes.get(CTA_TUPLE_ORIG)?,
            attributes.get(CTA_TUPLE_REPLY)?,
        );
        // A tuple holds its addresses (1) and its protocol (2). Side 0 is the source.
        let end = |tuple: Reader, side: u16| {
            let (addresses, protocol) = (tuple.get(1)?, tuple.get(2)?);
            let port = protocol
                .get(2 + side)
                .and_then(Reader::array)
                .map_or(0, u16::from_be_bytes);
            Some(SocketAddr::new(
                addresses.get(1 + side).or(addresses.get(3 + side))?.ip()?,
                port,
            ))
        };
        let protocol = original.get(2)?.get(1)?.u8()?;
        Some(Flow {
            protocol,
            source: end(original, 0)?,
            destination: end(original, 1)?,
            responder: end(reply, 0)?,
        })
    }
}

/// Forgets the flows that `stale` picks, so that their next packet meets the rules afresh.
pub fn forget(stale: impl Fn(&Flow) -> bool) -> io::Result<()> {
    // A dump walks the whole hash table, which takes about 10 ms even when it is empty.
    if sysctl::read("netfilter/nf_conntrack_count")
        .ok()
        .is_none_or(|count| count == "0")
    {
        return Ok(());
    }
    let socket = Socket::open(NETLINK_NETFILTER)?;
    let deletion = |payload: &[u8]| {
        let flow = Flow::parse(payload).filter(&stale)?;
        let attributes = Reader::after(4, payload);
        let tuple = Writer(attributes.get(CTA_TUPLE_ORIG)?.0.into());
        let request = Writer(vec![Family::of(flow.source.ip()).number(), 0, 0, 0])
            .nested(CTA_TUPLE_ORIG, &tuple);
        let identity = attributes
            .iter()
            .filter(|(kind, _)| matches!(*kind, CTA_ID | CTA_ZONE));
        Some(identity.fold(request, |request, (kind, value)| {
            request.bytes(kind, value.0)
        }))
    };
    // A kernel without conntrack's netlink part refuses the request; its flows can only time out.
    let requests = socket
        .dump(GET, &[0; 4], deletion)
        .tolerate(&[Errno::EINVAL, Errno::EOPNOTSUPP]);
    for request in requests
        .doing(format_args!("list the tracked flows"))?
        .unwrap_or_default()
    {
        socket
            .change(DELETE, 0, &request.0)
            .tolerate(&[Errno::ENOENT])
            .doing(format_args!("forget a tracked flow"))?;
    }
    Ok(())
}
