//! The sets that our tables can have, with their names and types.

use cleat_cni::Cidr;
use cleat_net::Family;
use cleat_net::nft::{Datum, TableFamily};

use crate::record::Parts;
use crate::rules::guarded_links::LinkPattern;

/// The size of a link's name in the kernel, with its closing zero.
pub const LINK_NAME_BYTES: usize = 16;

/// What the key of a host port consists of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortKey {
    /// A protocol and a port. The port is published on every address of the node.
    AnyAddress,
    /// An address of the node, a protocol and a port.
    OneAddress,
}

/// The order here is the order of the rules that use the sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Set {
    /// Host ports whose packets from `callers` get the mark `bit`, which asks for masquerading.
    Marked {
        key: PortKey,
        bit: u8,
        callers: Cidr,
    },
    /// Host ports that only the node and the callers of [`Set::OpenTo`] may call.
    Private(PortKey),
    /// Private host ports that `callers` may call.
    OpenTo { key: PortKey, callers: Cidr },
    /// A map from a host port to a pod's address and port.
    Ports(PortKey),
    /// Pods without a subnet that may call their own host port.
    Hairpin,
    /// Pods that keep their address when they send to this range.
    Unmasqueraded(Cidr),
    /// Pods that are masqueraded when they leave this subnet.
    Masquerade(Cidr),
    /// Links that are kept from the node's loopback addresses. The name says which, and the set
    /// stays empty: an element cannot stand for all the names that start alike.
    Localnet(LinkPattern),
    /// Pods whose host ports other isolated bridges may call, each with its own bridge.
    Callable,
    /// Bridges that other isolated bridges cannot reach.
    Isolated,
    /// Pairs of isolated bridges between which traffic may flow. A bridge is paired with itself.
    Open,
    /// Bridge ports whose source MAC is checked.
    Guarded,
    /// Each of those ports, with the MAC that it may send from.
    Allowed,
}

/// The types of a set's elements. Only a map has a value.
pub struct Types {
    pub key: Vec<Datum>,
    pub value: Vec<Datum>,
}

impl Set {
    pub const PORTS: [Set; 3] = [
        Set::Ports(PortKey::OneAddress),
        Set::Ports(PortKey::AnyAddress),
        Set::Hairpin,
    ];
    pub const ISOLATION: [Set; 2] = [Set::Isolated, Set::Open];
    const SPOOFING: [Set; 2] = [Set::Guarded, Set::Allowed];

    pub fn name(self) -> String {
        match self {
            Set::Marked { key, bit, callers } => {
                let ports = Set::Ports(key).name();
                format!("mark{bit}-{ports}-{}", spell_subnet(callers))
            }
            Set::Private(key) => format!("private-{}", Set::Ports(key).name()),
            Set::OpenTo { key, callers } => {
                format!("open-{}-{}", Set::Ports(key).name(), spell_subnet(callers))
            }
            Set::Ports(PortKey::OneAddress) => "hostip_ports".into(),
            Set::Ports(PortKey::AnyAddress) => "ports".into(),
            Set::Hairpin => "hairpin".into(),
            Set::Unmasqueraded(range) => format!("nomasq-{}", spell_subnet(range)),
            Set::Masquerade(subnet) => format!("masq-{}", spell_subnet(subnet)),
            Set::Localnet(links) => format!("localnet-{}", spell_links(links)),
            Set::Callable => "isolated_callable".into(),
            Set::Isolated => "isolated".into(),
            Set::Open => "isolated_open".into(),
            Set::Guarded => "mac_guarded".into(),
            Set::Allowed => "mac_allowed".into(),
        }
    }

    pub fn parse(name: &str) -> Option<Set> {
        let words: Vec<&str> = name.split('-').collect();
        match words[..] {
            ["masq", subnet] => Some(Set::Masquerade(parse_subnet(subnet)?)),
            ["localnet", links] => Some(Set::Localnet(parse_links(links)?)),
            ["nomasq", range] => Some(Set::Unmasqueraded(parse_subnet(range)?)),
            ["isolated_callable"] => Some(Set::Callable),
            ["private", ports] => Some(Set::Private(parse_port_key(ports))),
            ["open", ports, callers] => Some(Set::OpenTo {
                key: parse_port_key(ports),
                callers: parse_subnet(callers)?,
            }),
            [mark, ports, callers] => {
                let bit: u8 = mark.strip_prefix("mark")?.parse().ok()?;
                if u32::from(bit) >= u32::BITS {
                    return None;
                }
                let key = parse_port_key(ports);
                let callers = parse_subnet(callers)?;
                Some(Set::Marked { key, bit, callers })
            }
            _ => {
                let with_fixed_names = [&Set::PORTS[..], &Set::ISOLATION, &Set::SPOOFING].concat();
                with_fixed_names.into_iter().find(|set| set.name() == name)
            }
        }
    }

    /// Such a set exists for one network's settings, and goes when nothing needs it.
    pub fn is_per_network(self) -> bool {
        !Set::PORTS.contains(&self) && !self.is_for_isolation() && !Set::SPOOFING.contains(&self)
    }

    /// The part of a pod's rules that the elements belong to.
    pub fn part(self) -> Parts {
        match self {
            Set::Marked { .. }
            | Set::Private(_)
            | Set::OpenTo { .. }
            | Set::Ports(_)
            | Set::Hairpin
            | Set::Localnet(_) => Parts::PORTS,
            Set::Unmasqueraded(_) | Set::Masquerade(_) | Set::Guarded | Set::Allowed => {
                Parts::INTERFACE
            }
            Set::Callable | Set::Isolated | Set::Open => Parts::FIREWALL,
        }
    }

    /// The elements of such a set belong to a bridge, and so to all of its pods.
    pub fn is_for_isolation(self) -> bool {
        Set::ISOLATION.contains(&self)
    }

    pub fn types(self, table: TableFamily) -> Types {
        let address = match table {
            TableFamily::Ip(family) => Datum::Address(family),
            _ => Datum::Address(Family::V4),
        };
        let key = match self {
            Set::Marked { key, .. }
            | Set::Private(key)
            | Set::OpenTo { key, .. }
            | Set::Ports(key) => match key {
                PortKey::AnyAddress => vec![Datum::Protocol, Datum::Port],
                PortKey::OneAddress => vec![address, Datum::Protocol, Datum::Port],
            },
            Set::Hairpin => vec![address, address],
            Set::Unmasqueraded(_) | Set::Masquerade(_) => vec![address],
            Set::Callable => vec![address, Datum::LinkName],
            Set::Isolated | Set::Guarded | Set::Localnet(_) => vec![Datum::LinkName],
            Set::Open => vec![Datum::LinkName, Datum::LinkName],
            Set::Allowed => vec![Datum::LinkName, Datum::Mac],
        };
        let value = match self {
            Set::Ports(_) => vec![address, Datum::Port],
            _ => Vec::new(),
        };
        Types { key, value }
    }
}

fn parse_port_key(map_name: &str) -> PortKey {
    match map_name {
        "ports" => PortKey::AnyAddress,
        _ => PortKey::OneAddress,
    }
}

/// `nft` cannot read back a name that has a colon.
fn spell_subnet(subnet: Cidr) -> String {
    subnet.to_string().replace(':', "_")
}

fn parse_subnet(text: &str) -> Option<Cidr> {
    text.replace('_', ":").parse().ok()
}

/// Each byte other than a letter or a digit becomes `_` and two hexadecimal digits.
fn spell_links(links: LinkPattern) -> String {
    let mut spelt = String::new();
    for byte in links.to_string().bytes() {
        if byte.is_ascii_alphanumeric() {
            spelt.push(byte.into());
        } else {
            spelt += &format!("_{byte:02x}");
        }
    }
    spelt
}

fn parse_links(text: &str) -> Option<LinkPattern> {
    let mut parts = text.split('_');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    LinkPattern::parse(&String::from_utf8(bytes).ok()?)
}

/// A link's name as the kernel compares it: filled up with zeros.
pub fn padded_name(name: &str) -> Vec<u8> {
    let mut bytes = name.as_bytes().to_vec();
    bytes.resize(LINK_NAME_BYTES, 0);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running nodes carry these names across an upgrade.
    #[test]
    fn set_names_never_change() {
        for name in [
            "ports",
            "hostip_ports",
            "hairpin",
            "masq-fd00__/64",
            "mark13-ports-10.0.0.0/24",
            "mark0-hostip_ports-__/0",
            "private-hostip_ports",
            "open-ports-192.0.2.64/26",
            "nomasq-__/0",
            "isolated_callable",
            "mac_allowed",
            "localnet-cni0_2e100",
            "localnet-veth_2a",
        ] {
            assert_eq!(Set::parse(name).map(Set::name).as_deref(), Some(name));
        }
    }
}
