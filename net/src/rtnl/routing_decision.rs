//! Asking the kernel what it would do with a packet. Nothing is sent.

use std::io;
use std::net::IpAddr;

use nix::errno::Errno;
use nix::libc::{self, RTM_GETROUTE};

use super::connection::Rtnl;
use super::request::family_header;
use super::route::{HEADER_LENGTH, Route};
use crate::attr::Writer;
use crate::error::{Doing, errno};
use crate::family::{Family, octets};

// The layout of struct rtmsg.
const HEADER_DESTINATION_PREFIX: usize = 1;
const HEADER_SOURCE_PREFIX: usize = 2;

// These are from linux/rtnetlink.h.
const RTA_IP_PROTO: u16 = 27;
const RTA_DPORT: u16 = 29;

/// The errors by which the kernel says that it would not route a packet.
const REFUSALS: [Errno; 6] = [
    Errno::ENETUNREACH,
    Errno::EHOSTUNREACH,
    Errno::EACCES,
    Errno::EINVAL,
    Errno::EXDEV,
    Errno::EAGAIN,
];

/// All that routing rules may ask of a packet.
#[derive(Clone, Copy)]
pub struct RoutingQuestion {
    pub destination: IpAddr,
    pub source: Option<IpAddr>,
    /// The index of the link on which it arrives. `None` for one that this namespace sends.
    pub in_link: Option<u32>,
    pub mark: u32,
    pub protocol: u8,
    pub port: u16,
}

impl Rtnl {
    /// The route, or the reason for which there is none. For an IPv4 packet that arrives, the kernel
    /// also checks its source, and that forwarding is on.
    pub fn decide_route(&self, question: RoutingQuestion) -> io::Result<Result<Route, Errno>> {
        let family = Family::of(question.destination);
        let whole_address = family.pick(32, 128);
        let mut header = family_header(family, HEADER_LENGTH);
        header[HEADER_DESTINATION_PREFIX] = whole_address;
        if question.source.is_some() {
            header[HEADER_SOURCE_PREFIX] = whole_address;
        }
        let mut query = Writer(header)
            .bytes(libc::RTA_DST, &octets(question.destination))
            .bytes(libc::RTA_MARK, &question.mark.to_ne_bytes())
            .bytes(RTA_IP_PROTO, &[question.protocol])
            .bytes(RTA_DPORT, &question.port.to_be_bytes());
        if let Some(source) = question.source {
            query = query.bytes(libc::RTA_SRC, &octets(source));
        }
        if let Some(link) = question.in_link {
            query = query.bytes(libc::RTA_IIF, &link.to_ne_bytes());
        }
        let answer = self.socket.get(RTM_GETROUTE, &query.0, Route::parse);
        let reason = answer.as_ref().err().and_then(errno);
        if let Some(reason) = reason.filter(|reason| REFUSALS.contains(reason)) {
            return Ok(Err(reason));
        }
        let destination = question.destination;
        answer
            .map(Ok)
            .doing(format_args!("look up the route to {destination}"))
    }
}
