//! Routes.

use std::fmt::{self, Display};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnetwork::IpNetwork;
use nix::errno::Errno;
use nix::libc::{self, RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE};
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_core::NLM_F_CREATE;
use rtnetlink::packet_route::route::{
    RouteAttribute, RouteMessage, RouteMetric, RouteProtocol, RouteScope, RouteType,
};

use super::connection::Rtnl;
use super::request::encode;
use crate::attr::Reader;
use crate::error::{Doing, Tolerate};
use crate::family::Family;

/// The size of struct rtmsg.
pub(super) const HEADER_LENGTH: usize = 12;
pub(super) const RTAX_MTU: u16 = 2;
pub(super) const RTAX_ADVMSS: u16 = 8;

/// A route. A priority, MTU or MSS of 0 is not set.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub destination: IpNetwork,
    /// The index of the outgoing link. It is 0 for a route with several next hops, or none.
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

    /// A route in the main table, with no gateway.
    pub fn new(destination: IpNetwork, link: u32) -> Route {
        Route {
            destination,
            link,
            gateway: None,
            source: None,
            table: Route::MAIN_TABLE,
            scope: libc::RT_SCOPE_UNIVERSE,
            priority: 0,
            mtu: 0,
            advmss: 0,
            local: false,
        }
    }

    pub(crate) fn parse(payload: &[u8]) -> Option<Route> {
        let [family, prefix, _, _tos, table, _protocol, scope, kind] = Reader(payload).array()?;
        let family = Family::BOTH
            .into_iter()
            .find(|known| known.number() == family)?;
        let anywhere = family.pick(Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into());
        let attributes = Reader::after(HEADER_LENGTH, payload);
        let metrics = attributes.get(libc::RTA_METRICS).unwrap_or_default();
        let destination = read_ip(attributes, libc::RTA_DST).unwrap_or(anywhere);
        Some(Route {
            destination: IpNetwork::new(destination, prefix).ok()?,
            link: read_number(attributes, libc::RTA_OIF).unwrap_or(0),
            gateway: read_ip(attributes, libc::RTA_GATEWAY),
            source: read_ip(attributes, libc::RTA_PREFSRC),
            table: read_number(attributes, libc::RTA_TABLE).unwrap_or(table.into()),
            scope,
            priority: read_number(attributes, libc::RTA_PRIORITY).unwrap_or(0),
            mtu: read_number(metrics, RTAX_MTU).unwrap_or(0),
            advmss: read_number(metrics, RTAX_ADVMSS).unwrap_or(0),
            local: kind == libc::RTN_LOCAL,
        })
    }

    /// Starts a request about this route, with no protocol and no type.
    fn request(&self) -> io::Result<RouteMessageBuilder> {
        let mut request = request_for(self.destination)?
            .output_interface(self.link)
            .table_id(self.table)
            .scope(self.scope.into());
        if self.priority != 0 {
            request = request.priority(self.priority);
        }
        // The builder has no metrics. It would also rewrite or refuse a gateway or source of the other family,
        // which is the kernel's to judge.
        let attributes = &mut request.get_mut().attributes;
        if let Some(gateway) = self.gateway {
            attributes.push(RouteAttribute::Gateway(gateway.into()));
        }
        if let Some(source) = self.source {
            attributes.push(RouteAttribute::PrefSource(source.into()));
        }
        let metrics = self.metrics();
        if !metrics.is_empty() {
            attributes.push(RouteAttribute::Metrics(metrics));
        }
        Ok(request)
    }

    fn metrics(&self) -> Vec<RouteMetric> {
        let mut metrics = Vec::new();
        if self.mtu != 0 {
            metrics.push(RouteMetric::Mtu(self.mtu));
        }
        if self.advmss != 0 {
            metrics.push(RouteMetric::Advmss(self.advmss));
        }
        metrics
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.destination)?;
        if let Some(gateway) = self.gateway {
            write!(f, " via {gateway}")?;
        }
        Ok(())
    }
}

fn read_ip(attributes: Reader, kind: u16) -> Option<IpAddr> {
    attributes.get(kind)?.ip()
}

fn read_number(attributes: Reader, kind: u16) -> Option<u32> {
    attributes.get(kind)?.u32()
}

/// Starts a request that names only a destination.
///
/// The builder presets a table, a protocol and a type. They are cleared, because a deletion would match only
/// routes that have them, and the kernel refuses a lookup that sets them.
fn request_for(destination: IpNetwork) -> io::Result<RouteMessageBuilder> {
    RouteMessageBuilder::<IpAddr>::new()
        .table_id(libc::RT_TABLE_UNSPEC.into())
        .protocol(RouteProtocol::Unspec)
        .kind(RouteType::Unspec)
        .destination_prefix(destination.network(), destination.prefix())
        .map_err(io::Error::other)
}

impl Rtnl {
    /// Adds a route, in IPv4 before any others to the same destination. One that exists already is no error.
    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        let request = route
            .request()?
            .protocol(RouteProtocol::Boot)
            .kind(RouteType::Unicast)
            .build();
        self.socket
            .change(RTM_NEWROUTE, NLM_F_CREATE, &encode(&request))
            .tolerate(&[Errno::EEXIST])
            .doing(format_args!("add the route {route}"))?;
        Ok(())
    }

    /// Deletes a route. One that is gone already is no error.
    pub fn delete_route(&self, route: &Route) -> io::Result<()> {
        let request = route.request()?.build();
        self.send_route_deletion(route, &request)
    }

    /// Deletes the route that the kernel made for an address, and no other to that subnet.
    pub fn delete_connected_route(&self, route: &Route) -> io::Result<()> {
        // In a deletion, the scope "nowhere" matches any scope.
        let request = route
            .request()?
            .protocol(RouteProtocol::Kernel)
            .scope(RouteScope::NoWhere)
            .build();
        self.send_route_deletion(route, &request)
    }

    fn send_route_deletion(&self, route: &Route, request: &RouteMessage) -> io::Result<()> {
        self.socket
            .change(RTM_DELROUTE, 0, &encode(request))
            .tolerate(&[Errno::ESRCH])
            .doing(format_args!("remove the route {route}"))?;
        Ok(())
    }

    /// The routes of both families, in all tables.
    pub fn routes(&self) -> io::Result<Vec<Route>> {
        let query = encode(&RouteMessage::default());
        self.socket
            .dump(RTM_GETROUTE, &query, Route::parse)
            .doing(format_args!("list the routes"))
    }

    /// The route that a packet to `ip` would take, if it could be sent.
    pub fn route_to(&self, ip: IpAddr) -> io::Result<Option<Route>> {
        self.route_by(None, ip)
    }

    /// The same for a packet that must leave by the link with this index, if one is given.
    pub fn route_by(&self, link: Option<u32>, ip: IpAddr) -> io::Result<Option<Route>> {
        let unroutable = [
            Errno::ENETUNREACH,
            Errno::EHOSTUNREACH,
            Errno::EACCES,
            Errno::EINVAL,
        ];
        let mut query = request_for(ip.into())?;
        if let Some(link) = link {
            query = query.output_interface(link);
        }
        self.socket
            .get(RTM_GETROUTE, &encode(&query.build()), Route::parse)
            .tolerate(&unroutable)
            .doing(format_args!("look up the route to {ip}"))
    }
}
