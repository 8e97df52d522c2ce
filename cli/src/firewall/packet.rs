//! The imagined packet: the first of a flow, or the answer to that.

use std::net::{IpAddr, SocketAddr};

use cleat_engine::record::Protocol;
use cleat_net::Family;
use nix::libc::IPPROTO_ICMPV6;

/// A port from the range of which the kernel gives one to a caller.
const CALLERS_PORT: u16 = 49731;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ends {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Ends {
    pub fn reversed(self) -> Ends {
        Ends {
            source: self.destination,
            destination: self.source,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packet {
    pub protocol: Protocol,
    /// As its headers have them now.
    pub ends: Ends,
    /// `None` once a rule has set it to something that is not known.
    pub mark: Option<u32>,
    pub is_answer: bool,
    pub flow: Flow,
    /// An address that only stands for any host beyond the node. No rule about it can be judged.
    pub stranger: Option<IpAddr>,
    /// If this is set, the packet is ICMPv6, and `protocol` and the ports mean nothing.
    pub discovery: Option<Discovery>,
}

/// The messages of IPv6's neighbour discovery, with their ICMP types.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discovery {
    Solicitation = 135,
    Advertisement = 136,
}

/// What conntrack has about the packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    /// The ends of the first packet, before NAT and after it.
    pub original: Ends,
    pub translated: Ends,
    pub mark: Option<u32>,
    pub is_tracked: bool,
}

impl Flow {
    fn of(ends: Ends) -> Flow {
        Flow {
            original: ends,
            translated: ends,
            mark: Some(0),
            is_tracked: true,
        }
    }

    pub fn has_dnat(&self) -> bool {
        self.original.destination != self.translated.destination
    }

    pub fn has_snat(&self) -> bool {
        self.original.source != self.translated.source
    }
}

impl Packet {
    pub fn new(protocol: Protocol, source: IpAddr, destination: SocketAddr) -> Packet {
        let ends = Ends {
            source: SocketAddr::new(source, CALLERS_PORT),
            destination,
        };
        Packet {
            protocol,
            ends,
            mark: Some(0),
            is_answer: false,
            flow: Flow::of(ends),
            stranger: None,
            discovery: None,
        }
    }

    pub fn of_discovery(message: Discovery, source: IpAddr, destination: IpAddr) -> Packet {
        let mut packet = Packet::new(Protocol::Udp, source, SocketAddr::new(destination, 0));
        packet.discovery = Some(message);
        packet.flow.is_tracked = false;
        packet
    }

    /// The number in its IP header.
    pub(super) fn protocol_number(&self) -> u8 {
        match self.discovery {
            Some(_) => IPPROTO_ICMPV6 as u8,
            None => self.protocol.number(),
        }
    }

    pub fn family(&self) -> Family {
        Family::of(self.destination())
    }

    pub fn source(&self) -> IpAddr {
        self.ends.source.ip()
    }

    pub fn destination(&self) -> IpAddr {
        self.ends.destination.ip()
    }

    /// The address, unless it is the stranger's.
    pub fn known(&self, ip: IpAddr) -> Option<IpAddr> {
        (self.stranger != Some(ip)).then_some(ip)
    }

    /// What the receiver sends back.
    pub fn answer(&self) -> Packet {
        Packet {
            ends: self.ends.reversed(),
            mark: Some(0),
            is_answer: true,
            ..*self
        }
    }

    /// The packet as a pod's own firewall sees it, which knows nothing of the node's NAT and marks.
    pub fn in_a_pod(&self) -> Packet {
        let mut first = self.ends;
        if self.is_answer {
            first = first.reversed();
        }
        Packet {
            mark: Some(0),
            flow: Flow::of(first),
            ..*self
        }
    }

    pub(super) fn with_destination(mut self, destination: SocketAddr) -> Packet {
        self.ends.destination = destination;
        self.flow.translated.destination = destination;
        self
    }

    pub(super) fn with_source(mut self, source: SocketAddr) -> Packet {
        self.ends.source = source;
        self.flow.translated.source = source;
        self
    }
}
