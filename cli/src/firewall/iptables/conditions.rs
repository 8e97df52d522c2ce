//! The conditions of an iptables rule, and whether a packet meets them.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use cleat_cni::Cidr;
use cleat_net::rtnl::Link;

use super::options::{Given, parse_mark};
use crate::firewall::packet::Packet;
use crate::firewall::place::Place;

/// The extensions whose options say all that they test.
const KNOWN_MODULES: [&str; 19] = [
    "addrtype",
    "comment",
    "connmark",
    "conntrack",
    "icmp",
    "icmp6",
    "iprange",
    "mark",
    "multiport",
    "nfacct",
    "physdev",
    "pkttype",
    "rpfilter",
    "rt",
    "sctp",
    "state",
    "statistic",
    "tcp",
    "udp",
];

/// Options that change no answer here.
const IDLE_OPTIONS: [&str; 8] = [
    "--comment",
    "--nfacct-name",
    "--probability",
    "--every",
    "--packet",
    "--loose",
    "--validmark",
    "--accept-local",
];

pub(super) struct Condition {
    test: Test,
    is_negated: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Holds {
    No,
    Unknown,
    ByChance,
    Yes,
}

enum Test {
    Address(End, RangeInclusive<IpAddr>),
    /// One of the ends has one of the ports.
    Port(&'static [End], Vec<RangeInclusive<u16>>),
    IsLocal(End),
    /// A name that ends in `+` is a prefix.
    Link(WhichLink, String),
    HasLink(WhichLink),
    Protocol(String),
    IcmpType(u8),
    /// `unicast`, `multicast` or `broadcast`.
    Cast(String),
    /// One of the names describes the flow.
    Flow(Vec<String>),
    TcpFlags {
        examined: String,
        set: String,
    },
    Mark {
        value: u32,
        mask: u32,
    },
    FlowMark {
        value: u32,
        mask: u32,
    },
    Constant(bool),
    Chance,
    Unknown,
}

#[derive(Clone, Copy)]
enum End {
    Source,
    Destination,
    OriginalSource,
    OriginalDestination,
}

#[derive(Clone, Copy)]
enum WhichLink {
    In,
    Out,
    InPort,
    OutPort,
}

/// The conditions among the options before a rule's target.
pub(super) fn parse(options: &[Given]) -> Vec<Condition> {
    let mut conditions = Vec::new();
    let mut module = "";
    for option in options {
        if option.name == "-m" {
            module = option.value();
        }
        let is_known_module = option.name == "-m" && KNOWN_MODULES.contains(&module);
        if !is_known_module && !IDLE_OPTIONS.contains(&option.name) {
            conditions.push(Condition {
                test: parse_test(module, option).unwrap_or(Test::Unknown),
                is_negated: option.is_negated,
            });
        }
    }
    conditions
}

/// It is `None` for an option or a value that is not understood.
fn parse_test(module: &str, option: &Given) -> Option<Test> {
    let value = option.value();
    let address = |end| Some(Test::Address(end, parse_addresses(value)?));
    let port = |ends| Some(Test::Port(ends, parse_ports(value)?));
    let link = |which| Some(Test::Link(which, value.into()));
    match option.name {
        "-s" | "--src-range" => address(End::Source),
        "-d" | "--dst-range" => address(End::Destination),
        "--ctorigsrc" => address(End::OriginalSource),
        "--ctorigdst" => address(End::OriginalDestination),
        "--sport" | "--sports" => port(&[End::Source]),
        "--dport" | "--dports" => port(&[End::Destination]),
        "--ports" => port(&[End::Source, End::Destination]),
        "--ctorigdstport" => port(&[End::OriginalDestination]),
        "-i" => link(WhichLink::In),
        "-o" => link(WhichLink::Out),
        "--physdev-in" => link(WhichLink::InPort),
        "--physdev-out" => link(WhichLink::OutPort),
        "--physdev-is-in" => Some(Test::HasLink(WhichLink::InPort)),
        "--physdev-is-out" | "--physdev-is-bridged" => Some(Test::HasLink(WhichLink::OutPort)),
        "-p" | "--ctproto" => Some(Test::Protocol(value.into())),
        "--ctstate" | "--state" | "--ctdir" => {
            Some(Test::Flow(value.split(',').map(String::from).collect()))
        }
        "--src-type" => parse_address_type(End::Source, value),
        "--dst-type" => parse_address_type(End::Destination, value),
        "--tcp-flags" => Some(Test::TcpFlags {
            examined: value.into(),
            set: option.values.get(1)?.to_string(),
        }),
        "--mark" => {
            let (value, mask) = parse_mark(value)?;
            match module {
                "mark" => Some(Test::Mark { value, mask }),
                "connmark" => Some(Test::FlowMark { value, mask }),
                _ => None,
            }
        }
        "--pkt-type" => Some(Test::Cast(value.into())),
        "--icmpv6-type" => Some(Test::IcmpType(value.parse().ok()?)),
        "--mode" if module == "statistic" => Some(Test::Chance),
        // The packet is no fragment, has no routing header, and comes the right way.
        "-f" | "--rt-type" => Some(Test::Constant(false)),
        "--invert" if module == "rpfilter" => Some(Test::Constant(false)),
        _ => None,
    }
}

/// Parses an address, a network, or a range with a dash.
fn parse_addresses(text: &str) -> Option<RangeInclusive<IpAddr>> {
    if let Ok(network) = text.parse::<Cidr>() {
        return Some(network.subnet().ip()..=network.last());
    }
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Some(low.parse().ok()?..=high.parse().ok()?)
}

/// Parses a list such as `53,1000:2000`.
fn parse_ports(list: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let mut ranges = Vec::new();
    for item in list.split(',') {
        let (low, high) = item.split_once(':').unwrap_or((item, item));
        ranges.push(low.parse().ok()?..=high.parse().ok()?);
    }
    Some(ranges)
}

fn parse_address_type(end: End, types: &str) -> Option<Test> {
    let types: Vec<&str> = types.split(',').collect();
    match (types.contains(&"LOCAL"), types.contains(&"UNICAST")) {
        (true, false) => Some(Test::IsLocal(end)),
        (false, true) => None,
        (both, _) => Some(Test::Constant(both)),
    }
}

/// How far all of the conditions hold.
pub(super) fn hold(conditions: &[Condition], packet: &Packet, place: &Place) -> Holds {
    let mut all = Holds::Yes;
    for condition in conditions {
        let holds = match (&condition.test, passes(&condition.test, packet, place)) {
            (Test::Chance, _) => Holds::ByChance,
            (_, None) => Holds::Unknown,
            (_, Some(passes)) if passes == condition.is_negated => return Holds::No,
            (_, Some(_)) => Holds::Yes,
        };
        all = all.min(holds);
    }
    all
}

/// It is `None` if that is not known.
fn passes(test: &Test, packet: &Packet, place: &Place) -> Option<bool> {
    Some(match test {
        Test::Address(end, range) => match packet.known(end.of(packet).ip()) {
            Some(ip) => range.contains(&ip),
            None if range.start().is_loopback() => false,
            None => return None,
        },
        Test::Port(ends, ranges) => ends.iter().any(|end| {
            let port = end.of(packet).port();
            ranges.iter().any(|range| range.contains(&port))
        }),
        Test::IsLocal(end) => place.is_local(end.of(packet).ip()),
        Test::Link(which, pattern) => {
            let name = which.of(place).map_or("", |link| &link.name);
            match pattern.strip_suffix('+') {
                Some(prefix) => name.starts_with(prefix),
                None => name == pattern,
            }
        }
        Test::HasLink(which) => which.of(place).is_some(),
        Test::Protocol(name) => is_protocol(name, packet),
        Test::IcmpType(number) => packet.discovery.is_some_and(|it| it as u8 == *number),
        Test::Cast(kind) if packet.destination().is_multicast() => kind == "multicast",
        Test::Cast(kind) => kind == "unicast",
        Test::Flow(names) => names.iter().any(|name| describes_flow(name, packet)),
        Test::TcpFlags { examined, set } => {
            let has = |flag: &&str| *flag == "SYN" || (*flag == "ACK" && packet.is_answer);
            let found = examined.split(',').filter(has);
            found.eq(set.split(',').filter(|flag| *flag != "NONE"))
        }
        Test::Mark { value, mask } => packet.mark? & mask == *value,
        Test::FlowMark { value, mask } => packet.flow.mark? & mask == *value,
        Test::Constant(passes) => *passes,
        Test::Chance | Test::Unknown => return None,
    })
}

fn is_protocol(name: &str, packet: &Packet) -> bool {
    let own_name = match packet.discovery {
        Some(_) => "ipv6-icmp",
        None => packet.protocol.name(),
    };
    name == "all" || name == own_name || name.parse() == Ok(packet.protocol_number())
}

fn describes_flow(name: &str, packet: &Packet) -> bool {
    let flow = &packet.flow;
    match name {
        "UNTRACKED" => !flow.is_tracked,
        _ if !flow.is_tracked => false,
        "NEW" | "ORIGINAL" => !packet.is_answer,
        "ESTABLISHED" | "REPLY" => packet.is_answer,
        "DNAT" => flow.has_dnat(),
        "SNAT" => flow.has_snat(),
        _ => false,
    }
}

impl End {
    fn of(self, packet: &Packet) -> SocketAddr {
        match self {
            End::Source => packet.ends.source,
            End::Destination => packet.ends.destination,
            End::OriginalSource => packet.flow.original.source,
            End::OriginalDestination => packet.flow.original.destination,
        }
    }
}

impl WhichLink {
    fn of<'a>(self, place: &Place<'a>) -> Option<&'a Link> {
        match self {
            WhichLink::In => place.in_link,
            WhichLink::Out => place.out_link,
            WhichLink::InPort => place.in_port,
            WhichLink::OutPort => place.out_port,
        }
    }
}
