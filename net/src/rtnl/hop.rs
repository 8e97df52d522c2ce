//! Routes taken one next hop at a time, for moving a link's routes to another table.
//!
//! The kernel merges IPv6 routes that differ only in their next hop. So one listed route can belong
//! to several links, and each link's hop must be moved by itself.

use std::io;
use std::net::IpAddr;

use nix::errno::Errno;
use nix::libc::{self, RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE};
use rtnetlink::packet_core::NLM_F_CREATE;
use rtnetlink::packet_route::route::RouteMessage;

use super::connection::Rtnl;
use super::request::encode;
use super::route::{HEADER_LENGTH, RTAX_ADVMSS, RTAX_MTU, Route};
use crate::attr::{ALIGNMENT, Reader, Writer};
use crate::error::{Doing, Tolerate};
use crate::family::{Family, octets};

// The layout of struct rtmsg and struct rtnexthop.
const HEADER_FLAGS: usize = 8;
const NEXT_HOP_FLAGS: usize = 2;
const NEXT_HOP_LINK: usize = 4;
const NEXT_HOP_LENGTH: usize = 8;

// These are from linux/rtnetlink.h.
const RTA_VIA: u16 = 18;
const RTA_PREF: u16 = 20;
const RTA_ENCAP_TYPE: u16 = 21;
const RTA_ENCAP: u16 = 22;
const RTNH_F_ONLINK: u8 = 4;
const RTPROT_RA: u8 = 9;

/// The attributes that a [`Route`] has no field for, and that are passed on as they are.
const PASSED_ON: [u16; 6] = [
    libc::RTA_SRC,
    libc::RTA_FLOW,
    RTA_VIA,
    RTA_PREF,
    RTA_ENCAP_TYPE,
    RTA_ENCAP,
];

/// A unicast route with one next hop.
#[derive(Clone, Debug)]
pub struct Hop {
    pub route: Route,
    /// It is one of several next hops of a listed route. The kernel lists only the first one's MTU
    /// and other metrics, so a later one has none here.
    pub is_merged: bool,
    protocol: u8,
    type_of_service: u8,
    source_prefix: u8,
    /// The gateway counts as a neighbour, although no route says that it is.
    on_link: bool,
    other_metrics: Writer,
    other_attributes: Writer,
}

impl Hop {
    pub fn new(route: Route) -> Hop {
        Hop {
            route,
            is_merged: false,
            protocol: libc::RTPROT_BOOT,
            type_of_service: 0,
            source_prefix: 0,
            on_link: false,
            other_metrics: Writer::default(),
            other_attributes: Writer::default(),
        }
    }

    #[must_use]
    pub fn in_table(&self, table: u32) -> Hop {
        let mut hop = self.clone();
        hop.route.table = table;
        hop
    }

    pub fn family(&self) -> Family {
        Family::of(self.route.destination.ip())
    }

    pub fn is_default(&self) -> bool {
        self.route.destination.prefix() == 0
    }

    /// Whether it has a gateway, of either family.
    pub fn has_gateway(&self) -> bool {
        self.route.gateway.is_some() || Reader(&self.other_attributes.0).get(RTA_VIA).is_some()
    }

    /// Whether the kernel made it for an address of the link.
    pub fn is_connected(&self) -> bool {
        self.protocol == libc::RTPROT_KERNEL
    }

    /// Whether the kernel made it for a router's advertisement, and so makes it again and ends it.
    pub fn is_advertised(&self) -> bool {
        self.protocol == RTPROT_RA
    }

    /// The hops of an IPv4 route can only be added and deleted together.
    pub fn can_be_moved(&self) -> bool {
        !self.is_merged || self.family() == Family::V6
    }

    /// The hops of one listed route. `None` for a route that is not unicast.
    pub(crate) fn parse_all(payload: &[u8]) -> Option<Vec<Hop>> {
        let [_, _, source_prefix, type_of_service, _, protocol, _, kind] =
            Reader(payload).array()?;
        if kind != libc::RTN_UNICAST {
            return None;
        }
        let flags = Reader::after(HEADER_FLAGS, payload).u32()?;
        let attributes = Reader::after(HEADER_LENGTH, payload);
        let mut hop = Hop {
            protocol,
            type_of_service,
            source_prefix,
            on_link: flags & u32::from(RTNH_F_ONLINK) != 0,
            ..Hop::new(Route::parse(payload)?)
        };
        hop.keep_other_attributes(attributes);
        for (kind, value) in attributes.get(libc::RTA_METRICS).unwrap_or_default().iter() {
            if kind != RTAX_MTU && kind != RTAX_ADVMSS {
                hop.other_metrics = hop.other_metrics.bytes(kind, value.0);
            }
        }
        match attributes.get(libc::RTA_MULTIPATH) {
            Some(next_hops) => hop.split(next_hops.0),
            None => Some(vec![hop]),
        }
    }

    fn keep_other_attributes(&mut self, attributes: Reader) {
        let mut kept = std::mem::take(&mut self.other_attributes);
        for (kind, value) in attributes.iter() {
            if PASSED_ON.contains(&kind) {
                kept = kept.bytes(kind, value.0);
            }
        }
        self.other_attributes = kept;
    }

    /// A copy for each entry of a list of next hops.
    fn split(&self, mut next_hops: &[u8]) -> Option<Vec<Hop>> {
        let mut hops = Vec::new();
        while !next_hops.is_empty() {
            let length = usize::from(Reader(next_hops).u16()?);
            let attributes = Reader(next_hops.get(NEXT_HOP_LENGTH..length)?);
            let mut hop = self.clone();
            hop.is_merged = true;
            hop.on_link = Reader::after(NEXT_HOP_FLAGS, next_hops).u8()? & RTNH_F_ONLINK != 0;
            hop.route.link = Reader::after(NEXT_HOP_LINK, next_hops).u32()?;
            hop.route.gateway = attributes.get(libc::RTA_GATEWAY).and_then(Reader::ip);
            hop.keep_other_attributes(attributes);
            if !hops.is_empty() {
                hop.forget_what_is_the_first_hops();
            }
            hops.push(hop);
            next_hops = Reader::after(length.next_multiple_of(ALIGNMENT), next_hops).0;
        }
        Some(hops)
    }

    fn forget_what_is_the_first_hops(&mut self) {
        self.route.source = None;
        self.route.mtu = 0;
        self.route.advmss = 0;
        self.other_metrics = Writer::default();
    }

    /// A request that names this hop and no other. A deletion matches any `protocol` of 0.
    fn request(&self, protocol: u8, flags: u32) -> Writer {
        let route = &self.route;
        let mut header = vec![
            self.family().number(),
            route.destination.prefix(),
            self.source_prefix,
            self.type_of_service,
            libc::RT_TABLE_UNSPEC,
            protocol,
            route.scope,
            libc::RTN_UNICAST,
        ];
        header.extend(flags.to_ne_bytes());
        let mut request = Writer(header)
            .bytes(libc::RTA_DST, &octets(route.destination.network()))
            .bytes(libc::RTA_TABLE, &route.table.to_ne_bytes())
            .bytes(libc::RTA_OIF, &route.link.to_ne_bytes())
            .bytes(libc::RTA_PRIORITY, &route.priority.to_ne_bytes());
        request = with_ip(request, libc::RTA_GATEWAY, route.gateway);
        request = with_ip(request, libc::RTA_PREFSRC, route.source);
        request.0.extend(&self.other_attributes.0);
        request
    }

    fn request_to_add(&self) -> Writer {
        let flags = if self.on_link { RTNH_F_ONLINK } else { 0 };
        let request = self.request(self.protocol, flags.into());
        let mut metrics = self.other_metrics.clone();
        for (kind, value) in [(RTAX_MTU, self.route.mtu), (RTAX_ADVMSS, self.route.advmss)] {
            if value != 0 {
                metrics = metrics.bytes(kind, &value.to_ne_bytes());
            }
        }
        if metrics.0.is_empty() {
            return request;
        }
        request.nested(libc::RTA_METRICS, &metrics)
    }
}

fn with_ip(request: Writer, kind: u16, ip: Option<IpAddr>) -> Writer {
    match ip {
        Some(ip) => request.bytes(kind, &octets(ip)),
        None => request,
    }
}

impl Rtnl {
    /// The next hops of the unicast routes of both families, in all tables. Of those to one
    /// destination, the preferred one comes first.
    pub fn hops(&self) -> io::Result<Vec<Hop>> {
        let query = encode(&RouteMessage::default());
        let routes = self
            .socket
            .dump(RTM_GETROUTE, &query, Hop::parse_all)
            .doing(format_args!("list the routes"))?;
        Ok(routes.concat())
    }

    /// Adds a hop, in IPv4 before any others to the same destination. Returns false if it is there
    /// already.
    pub fn add_hop(&self, hop: &Hop) -> io::Result<bool> {
        let added = self
            .socket
            .change(RTM_NEWROUTE, NLM_F_CREATE, &hop.request_to_add().0)
            .tolerate(&[Errno::EEXIST])
            .doing(format_args!(
                "add the route {} to table {}",
                hop.route, hop.route.table
            ))?;
        Ok(added.is_some())
    }

    /// Adds a hop that the kernel has accepted before. The route which then led to its gateway may
    /// be gone, so if need be the gateway is declared a neighbour.
    pub fn add_hop_again(&self, hop: &Hop) -> io::Result<bool> {
        let unreachable = [Errno::ENETUNREACH, Errno::EHOSTUNREACH];
        if let Some(added) = self.add_hop(hop).tolerate(&unreachable)? {
            return Ok(added);
        }
        self.add_hop(&Hop {
            on_link: true,
            ..hop.clone()
        })
    }

    /// Deletes a hop. One that is gone already is no error.
    ///
    /// To the kernel, a hop with no gateway stands for any of its link to that destination, and in
    /// IPv6 for all that are merged with that. So delete those that have a gateway first.
    pub fn delete_hop(&self, hop: &Hop) -> io::Result<()> {
        self.socket
            .change(RTM_DELROUTE, 0, &hop.request(libc::RTPROT_UNSPEC, 0).0)
            .tolerate(&[Errno::ESRCH])
            .doing(format_args!(
                "remove the route {} from table {}",
                hop.route, hop.route.table
            ))?;
        Ok(())
    }
}
