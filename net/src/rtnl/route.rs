//! Routes.

use std::fmt::{self, Display};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnetwork::IpNetwork;
use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::route::{
    RouteAttribute, RouteMessage, RouteMetric, RouteProtocol, RouteType,
};
use nix::errno::Errno;
use nix::libc::{self, RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE};

use super::{Rtnl, encode};
use crate::Family;
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub destination: IpNetwork,
    /// 0 for a route with several next hops, or none.
    pub link: u32,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub table: u32,
    pub scope: u8,
    pub priority: u32,
    pub mtu: u32,
    pub advmss: u32,
    /// The destination is an address of this namespace.
    pub local: bool,
}

impl Route {
    pub const MAIN_TABLE: u32 = libc::RT_TABLE_MAIN as u32;
    pub const LINK_SCOPE: u8 = libc::RT_SCOPE_LINK;
    pub const HOST_SCOPE: u8 = libc::RT_SCOPE_HOST;

    pub fn new(destination: IpNetwork, link: u32) -> Route {
        let table = Route::MAIN_TABLE;
        Route {
            destination,
            link,
            gateway: None,
            source: None,
            table,
            scope: 0,
            priority: 0,
            mtu: 0,
            advmss: 0,
            local: false,
        }
    }

    pub(crate) fn parse(payload: &[u8]) -> Option<Route> {
        let [family, prefix, _, _, table, _, scope, kind] = Reader(payload).array()?;
        let family = Family::BOTH
            .into_iter()
            .find(|known| known.number() == family)?;
        let attributes = Reader::after(12, payload);
        let ip = |kind| attributes.get(kind).and_then(Reader::ip);
        let number = |kind| attributes.get(kind).and_then(Reader::u32);
        let metric = |kind| attributes.get(libc::RTA_METRICS)?.get(kind)?.u32();
        let (rtax_mtu, rtax_advmss) = (2, 8);
        let anywhere = family.pick(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
        Some(Route {
            destination: IpNetwork::new(ip(libc::RTA_DST).unwrap_or(anywhere), prefix).ok()?,
            link: number(libc::RTA_OIF).unwrap_or(0),
            gateway: ip(libc::RTA_GATEWAY),
            source: ip(libc::RTA_PREFSRC),
            table: number(libc::RTA_TABLE).unwrap_or(table.into()),
            scope,
            priority: number(libc::RTA_PRIORITY).unwrap_or(0),
            mtu: metric(rtax_mtu).unwrap_or(0),
            advmss: metric(rtax_advmss).unwrap_or(0),
            local: kind == libc::RTN_LOCAL,
        })
    }

    fn message(&self) -> RouteMessage {
        let mut message = towards(self.destination);
        message.header.scope = self.scope.into();
        let metrics = [
            (self.mtu, RouteMetric::Mtu(self.mtu)),
            (self.advmss, RouteMetric::Advmss(self.advmss)),
        ];
        let metrics: Vec<_> = metrics
            .into_iter()
            .filter(|(value, _)| *value != 0)
            .map(|(_, metric)| metric)
            .collect();
        let optional = [
            self.gateway
                .map(|gateway| RouteAttribute::Gateway(gateway.into())),
            self.source
                .map(|source| RouteAttribute::PrefSource(source.into())),
            (self.priority != 0).then_some(RouteAttribute::Priority(self.priority)),
            (!metrics.is_empty()).then_some(RouteAttribute::Metrics(metrics)),
        ];
        message.attributes.extend([
            RouteAttribute::Oif(self.link),
            RouteAttribute::Table(self.table),
        ]);
        message.attributes.extend(optional.into_iter().flatten());
        message
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.destination)?;
        self.gateway
            .map_or(Ok(()), |gateway| write!(f, " via {gateway}"))
    }
}

fn towards(destination: IpNetwork) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = Family::of(destination.ip()).number().into();
    message.header.destination_prefix_length = destination.prefix();
    message
        .attributes
        .push(RouteAttribute::Destination(destination.network().into()));
    message
}

impl Rtnl {
    /// Adds a route, in IPv4 before any others to the same destination. One that exists already is no error.
    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        let mut message = route.message();
        (message.header.protocol, message.header.kind) = (RouteProtocol::Boot, RouteType::Unicast);
        let added = self
            .socket
            .change(RTM_NEWROUTE, NLM_F_CREATE, &encode(&message));
        added
            .tolerate(&[Errno::EEXIST])
            .map(drop)
            .doing(format_args!("add the route {route}"))
    }

    pub fn delete_route(&self, route: &Route) -> io::Result<()> {
        self.delete(route, route.message())
    }

    /// Deletes the route that the kernel made for an address, and no other to that subnet.
    pub fn delete_connected_route(&self, route: &Route) -> io::Result<()> {
        let mut message = route.message();
        (message.header.protocol, message.header.scope) =
            (RouteProtocol::Kernel, libc::RT_SCOPE_NOWHERE.into());
        self.delete(route, message)
    }

    fn delete(&self, route: &Route, message: RouteMessage) -> io::Result<()> {
        let deleted = self
            .socket
            .change(RTM_DELROUTE, 0, &encode(&message))
            .tolerate(&[Errno::ESRCH]);
        deleted
            .map(drop)
            .doing(format_args!("remove the route {route}"))
    }

    /// Whether the namespace is a router. Opening the sysctl would cost more with every namespace on the machine.
    pub fn forwards(&self, family: Family) -> io::Result<bool> {
        let (link, forwarding, all_links) = (1, 2, -1i32);
        let query = Writer(vec![family.number(), 0, 0, 0]).bytes(link, &all_links.to_ne_bytes());
        let setting = self.socket.get(libc::RTM_GETNETCONF, &query.0, |reply| {
            Reader::after(4, reply).get(forwarding)?.u32()
        });
        setting
            .map(|setting| setting != 0)
            .doing(format_args!("read whether forwarding is on"))
    }

    /// The routes of both families, in all tables.
    pub fn routes(&self) -> io::Result<Vec<Route>> {
        self.socket
            .dump(
                RTM_GETROUTE,
                &encode(&RouteMessage::default()),
                Route::parse,
            )
            .doing(format_args!("list the routes"))
    }

    /// The route that a packet to `ip` would take, if it could be sent.
    pub fn route_to(&self, ip: IpAddr) -> io::Result<Option<Route>> {
        let unroutable = [
            Errno::ENETUNREACH,
            Errno::EHOSTUNREACH,
            Errno::EACCES,
            Errno::EINVAL,
        ];
        let route = self
            .socket
            .get(RTM_GETROUTE, &encode(&towards(ip.into())), Route::parse);
        route
            .tolerate(&unroutable)
            .doing(format_args!("look up the route to {ip}"))
    }
}
