//! Tracked connections.

use std::io;
use std::net::SocketAddr;

use nix::errno::Errno;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};
use crate::family::Family;
use crate::netlink::Socket;
use crate::nfnetlink::{self, NFPROTO_UNSPEC};
use crate::sysctl;

// These are from linux/netfilter/nfnetlink_conntrack.h.
const NFNL_SUBSYS_CTNETLINK: u16 = 1;
const IPCTNL_MSG_CT_GET: u16 = nfnetlink::message_type(NFNL_SUBSYS_CTNETLINK, 1);
const IPCTNL_MSG_CT_DELETE: u16 = nfnetlink::message_type(NFNL_SUBSYS_CTNETLINK, 2);
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_ID: u16 = 12;
const CTA_ZONE: u16 = 18;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V4_DST: u16 = 2;
const CTA_IP_V6_SRC: u16 = 3;
const CTA_IP_V6_DST: u16 = 4;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_SRC_PORT: u16 = 2;
const CTA_PROTO_DST_PORT: u16 = 3;

/// The attributes of a tuple that describe one of its two ends.
struct End {
    ipv4: u16,
    ipv6: u16,
    port: u16,
}

const SOURCE: End = End {
    ipv4: CTA_IP_V4_SRC,
    ipv6: CTA_IP_V6_SRC,
    port: CTA_PROTO_SRC_PORT,
};
const DESTINATION: End = End {
    ipv4: CTA_IP_V4_DST,
    ipv6: CTA_IP_V6_DST,
    port: CTA_PROTO_DST_PORT,
};

impl End {
    fn read(&self, tuple: Reader) -> Option<SocketAddr> {
        let addresses = tuple.get(CTA_TUPLE_IP)?;
        let ip = addresses
            .get(self.ipv4)
            .or(addresses.get(self.ipv6))?
            .ip()?;
        let protocol = tuple.get(CTA_TUPLE_PROTO)?;
        let port = protocol.get(self.port).and_then(Reader::be16).unwrap_or(0);
        Some(SocketAddr::new(ip, port))
    }
}

/// One tracked connection.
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
        let attributes = nfnetlink::attributes(payload);
        let original = attributes.get(CTA_TUPLE_ORIG)?;
        let reply = attributes.get(CTA_TUPLE_REPLY)?;
        Some(Flow {
            protocol: original.get(CTA_TUPLE_PROTO)?.get(CTA_PROTO_NUM)?.u8()?,
            source: SOURCE.read(original)?,
            destination: DESTINATION.read(original)?,
            responder: SOURCE.read(reply)?,
        })
    }
}

/// Forgets the flows that `stale` picks, so that their next packet meets the rules afresh.
pub fn forget(stale: impl Fn(&Flow) -> bool) -> io::Result<()> {
    // A dump walks the whole hash table, which takes about 10 ms even when it is empty.
    if !has_flows() {
        return Ok(());
    }
    let socket = Socket::open(NETLINK_NETFILTER)?;
    let query = nfnetlink::message(NFPROTO_UNSPEC);
    let dumped = socket.dump(IPCTNL_MSG_CT_GET, &query.0, |payload| {
        let flow = Flow::parse(payload)?;
        if !stale(&flow) {
            return None;
        }
        deletion_request(&flow, payload)
    });
    // A kernel without conntrack's netlink part refuses the request; its flows can only time out.
    let requests = dumped
        .tolerate(&[Errno::EINVAL, Errno::EOPNOTSUPP])
        .doing(format_args!("list the tracked flows"))?;
    for request in requests.unwrap_or_default() {
        socket
            .change(IPCTNL_MSG_CT_DELETE, 0, &request.0)
            .tolerate(&[Errno::ENOENT])
            .doing(format_args!("forget a tracked flow"))?;
    }
    Ok(())
}

fn has_flows() -> bool {
    sysctl::read("netfilter/nf_conntrack_count").is_ok_and(|count| count != "0")
}

/// A request that deletes the flow which the kernel listed as `payload`, named by its tuple, id and zone.
fn deletion_request(flow: &Flow, payload: &[u8]) -> Option<Writer> {
    let attributes = nfnetlink::attributes(payload);
    let tuple = Writer(attributes.get(CTA_TUPLE_ORIG)?.0.to_vec());
    let family = Family::of(flow.source.ip());
    let mut request = nfnetlink::message(family.number()).nested(CTA_TUPLE_ORIG, &tuple);
    for (kind, value) in attributes.iter() {
        if matches!(kind, CTA_ID | CTA_ZONE) {
            request = request.bytes(kind, value.0);
        }
    }
    Some(request)
}
