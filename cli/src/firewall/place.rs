//! Where the packet is when a chain sees it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cleat_cni::Cidr;
use cleat_net::Family;
use cleat_net::rtnl::{Address, Link};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

/// The part of the kernel that calls a hook. A link's ingress counts as its prerouting, and its
/// egress as its postrouting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Ip,
    Bridge,
    Link,
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub level: Level,
    pub hook: Hook,
    pub in_link: Option<&'a Link>,
    pub out_link: Option<&'a Link>,
    /// Where those links are bridges, and the hook is told of their ports.
    pub in_port: Option<&'a Link>,
    pub out_port: Option<&'a Link>,
    pub source_mac: Option<[u8; 6]>,
    /// The addresses of the namespace.
    pub addresses: &'a [Address],
}

impl<'a> Place<'a> {
    /// A place with no links.
    pub fn new(hook: Hook, addresses: &'a [Address]) -> Place<'a> {
        Place {
            level: Level::Ip,
            hook,
            in_link: None,
            out_link: None,
            in_port: None,
            out_port: None,
            source_mac: None,
            addresses,
        }
    }

    pub fn at(self, level: Level, hook: Hook) -> Place<'a> {
        Place {
            level,
            hook,
            ..self
        }
    }

    pub fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.addresses.iter().any(|own| own.network.ip() == ip)
    }

    /// The source that masquerading gives a packet for `destination`.
    pub(super) fn masquerading_address(&self, destination: IpAddr) -> IpAddr {
        self.address_on(self.out_link, destination)
    }

    /// The destination that a redirection gives a packet from `source`.
    pub(super) fn redirecting_address(&self, source: IpAddr) -> IpAddr {
        if self.hook == Hook::Output {
            return loopback(Family::of(source));
        }
        self.address_on(self.in_link, source)
    }

    /// The kernel prefers an address of the link, and one in the subnet of `peer`.
    fn address_on(&self, link: Option<&Link>, peer: IpAddr) -> IpAddr {
        let usable = self.addresses.iter();
        let best = usable
            .filter(|own| own.global && own.network.is_ipv4() == peer.is_ipv4())
            .min_by_key(|own| {
                let is_on_link = link.is_some_and(|link| link.index == own.link);
                (!is_on_link, !Cidr(own.network).contains(peer))
            });
        best.map_or(loopback(Family::of(peer)), |own| own.network.ip())
    }
}

fn loopback(family: Family) -> IpAddr {
    family.pick(Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into())
}
