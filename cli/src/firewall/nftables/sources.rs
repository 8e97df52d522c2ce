//! The bytes that a rule loads from the packet and from its surroundings.

use std::net::IpAddr;

use cleat_engine::record::Protocol;
use cleat_net::nft_listing::{FlowKey, Header, Mark, Meta, Side, Source};
use cleat_net::rtnl::Link;
use cleat_net::{Family, octets};
use nix::libc;

use crate::firewall::packet::{Ends, Packet};
use crate::firewall::place::{Level, Place};

/// A byte that is `None` is not known.
pub(super) type Bytes = Vec<Option<u8>>;

// The bits of `ct state` and `ct status`, from linux/netfilter/nf_conntrack_common.h.
const STATE_ESTABLISHED: u32 = 1 << 1;
const STATE_NEW: u32 = 1 << 3;
const STATE_UNTRACKED: u32 = 1 << 6;
const IPS_SEEN_REPLY: u32 = 1 << 1;
const IPS_CONFIRMED: u32 = 1 << 3;
const IPS_SRC_NAT: u32 = 1 << 4;
const IPS_DST_NAT: u32 = 1 << 5;

const TCP_SYN: u8 = 0x02;
const TCP_ACK: u8 = 0x10;
/// No value that fits the registers of one load is longer, unless it comes from a header.
const LONGEST_VALUE: usize = 16;

/// It is `None` if the packet has no such value, which ends the rule.
pub(super) fn load(source: &Source, packet: &Packet, place: &Place) -> Option<Bytes> {
    Some(match source {
        Source::Constant(bytes) => known(bytes),
        Source::Header {
            header,
            offset,
            length,
        } => {
            let header = match header {
                Header::Link => ethernet_header(packet, place),
                Header::Network => ip_header(packet),
                Header::Transport => transport_header(packet),
            };
            let rest = header.into_iter().chain(std::iter::repeat(None));
            rest.skip(*offset).take(*length).collect()
        }
        Source::Meta(key) => meta(*key, packet, place),
        Source::Mark(Mark::OfPacket) => mark(packet.mark),
        Source::Mark(Mark::OfFlow) => mark(packet.flow.is_tracked.then_some(packet.flow.mark)?),
        Source::Flow(key) => flow(*key, packet)?,
        Source::AddressType(side) => {
            let is_local = place.is_local(end(packet.ends, *side).ip());
            let kind = if is_local {
                libc::RTN_LOCAL
            } else {
                libc::RTN_UNICAST
            };
            number(kind.into())
        }
        // The route lookup, which comes later, judges the reverse path.
        Source::ReversePath => known(&[1]),
        Source::Choice { .. } | Source::Unknown => vec![None; LONGEST_VALUE],
    })
}

pub(super) fn known(bytes: &[u8]) -> Bytes {
    bytes.iter().copied().map(Some).collect()
}

pub(super) fn number(value: u32) -> Bytes {
    known(&value.to_ne_bytes())
}

fn mark(mark: Option<u32>) -> Bytes {
    mark.map_or(vec![None; size_of::<u32>()], number)
}

fn name(text: &str) -> Bytes {
    let mut bytes = known(text.as_bytes());
    bytes.resize(libc::IFNAMSIZ, Some(0));
    bytes
}

fn address(packet: &Packet, ip: IpAddr) -> Bytes {
    match packet.known(ip) {
        Some(ip) => known(&octets(ip)),
        None => vec![None; octets(ip).len()],
    }
}

fn end(ends: Ends, side: Side) -> std::net::SocketAddr {
    match side {
        Side::Source => ends.source,
        Side::Destination => ends.destination,
    }
}

fn ether_type(packet: &Packet) -> Bytes {
    let kind = packet.family().pick(libc::ETH_P_IP, libc::ETH_P_IPV6) as u16;
    known(&kind.to_be_bytes())
}

fn ethernet_header(packet: &Packet, place: &Place) -> Bytes {
    let destination = vec![None; 6];
    let source = place.source_mac.map_or(vec![None; 6], |mac| known(&mac));
    [destination, source, ether_type(packet)].concat()
}

fn ip_header(packet: &Packet) -> Bytes {
    let protocol = Some(packet.protocol_number());
    let before_addresses = match packet.family() {
        // Version, service, length, ID, "don't fragment", time to live, protocol and checksum.
        Family::V4 => vec![
            Some(0x45),
            Some(0),
            None,
            None,
            None,
            None,
            Some(0x40),
            Some(0),
            None,
            protocol,
            None,
            None,
        ],
        // Version, class and label, length, next header and hop limit.
        Family::V6 => vec![Some(0x60), None, None, None, None, None, protocol, None],
    };
    let source = address(packet, packet.source());
    let destination = address(packet, packet.destination());
    [before_addresses, source, destination].concat()
}

fn transport_header(packet: &Packet) -> Bytes {
    /// Where a TCP header has its flags.
    const FLAGS: usize = 13;
    if let Some(message) = packet.discovery {
        return known(&[message as u8, 0]);
    }
    let mut header = known(&packet.ends.source.port().to_be_bytes());
    header.extend(known(&packet.ends.destination.port().to_be_bytes()));
    if packet.protocol == Protocol::Tcp {
        header.resize(FLAGS, None);
        header.push(Some(if packet.is_answer {
            TCP_SYN | TCP_ACK
        } else {
            TCP_SYN
        }));
    }
    header
}

fn meta(key: Meta, packet: &Packet, place: &Place) -> Bytes {
    let outer = |side| match side {
        Side::Source => place.in_link,
        Side::Destination => place.out_link,
    };
    // In a bridge's hooks, the links are its ports.
    let link = |side| match (place.level, side) {
        (Level::Bridge, Side::Source) => place.in_port,
        (Level::Bridge, Side::Destination) => place.out_port,
        _ => outer(side),
    };
    let name_of = |link: Option<&Link>| name(link.map_or("", |link| &link.name));
    match key {
        Meta::EtherType => ether_type(packet),
        Meta::Family => known(&[packet.family().pick(libc::AF_INET, libc::AF_INET6) as u8]),
        Meta::Protocol => known(&[packet.protocol_number()]),
        Meta::PacketType if packet.destination().is_multicast() => known(&[libc::PACKET_MULTICAST]),
        Meta::PacketType => known(&[libc::PACKET_HOST]),
        Meta::LinkIndex(side) => number(link(side).map_or(0, |link| link.index)),
        Meta::LinkName(side) => name_of(link(side)),
        Meta::LinkKind(side) => name(link(side).map_or("", |link| &link.kind)),
        Meta::BridgeName(side) => name_of(outer(side)),
    }
}

fn flow(key: FlowKey, packet: &Packet) -> Option<Bytes> {
    let flow = &packet.flow;
    if !flow.is_tracked {
        return (key == FlowKey::State).then(|| number(STATE_UNTRACKED));
    }
    let ends = |of_reply| match of_reply {
        true => flow.translated.reversed(),
        false => flow.original,
    };
    Some(match key {
        FlowKey::State if packet.is_answer => number(STATE_ESTABLISHED),
        FlowKey::State => number(STATE_NEW),
        FlowKey::Direction => known(&[packet.is_answer.into()]),
        FlowKey::Status => number(status(packet)),
        FlowKey::Address { side, of_reply } => address(packet, end(ends(of_reply), side).ip()),
        FlowKey::Port { side, of_reply } => known(&end(ends(of_reply), side).port().to_be_bytes()),
    })
}

fn status(packet: &Packet) -> u32 {
    let mut status = 0;
    if packet.is_answer {
        status |= IPS_SEEN_REPLY | IPS_CONFIRMED;
    }
    if packet.flow.has_snat() {
        status |= IPS_SRC_NAT;
    }
    if packet.flow.has_dnat() {
        status |= IPS_DST_NAT;
    }
    status
}
