//! The sets of our tables, and the chains and rules that follow from them. No rule names a pod.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use cleat_cni::Cidr;
use cleat_net::Family;
use cleat_net::nft::{Datum, Field, Hook, Rule, TableFamily};

/// After iptables' NAT, so that kube-proxy's service rules win over a host port (CVE-2019-9946).
pub const DNAT_PRIORITY: i32 = -95;
pub const SNAT_PRIORITY: i32 = 105;
/// Before connection tracking, while a reply to 127.0.0.1 still has the node's address.
const RAW_PRIORITY: i32 = -300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Set {
    /// Host ports whose callers from `callers` are marked for masquerading.
    Marked {
        one_address: bool,
        bit: u8,
        callers: Cidr,
    },
    /// Host port to pod. With `one_address`, the key starts with the node address.
    Ports {
        one_address: bool,
    },
    /// Pods without a subnet that may call their own host port.
    Hairpin,
    /// Pods that are masqueraded when they leave this subnet.
    Masquerade(Cidr),
    /// Bridges that other isolated bridges cannot reach.
    Isolated,
    /// Pairs of those between which traffic may flow: each with itself.
    Open,
    /// Bridge ports whose source address is checked.
    Guarded,
    Allowed,
}

impl Set {
    pub const PORTS: [Set; 3] = [
        Set::Ports { one_address: true },
        Set::Ports { one_address: false },
        Set::Hairpin,
    ];
    pub const ISOLATION: [Set; 2] = [Set::Isolated, Set::Open];
    pub const SPOOFING: [Set; 2] = [Set::Guarded, Set::Allowed];

    /// Spelt so that `nft` can read it back.
    pub fn name(self) -> String {
        let spelt = |subnet: Cidr| subnet.to_string().replace(':', "_");
        match self {
            Set::Marked {
                one_address,
                bit,
                callers,
            } => {
                format!(
                    "mark{bit}-{}-{}",
                    Set::Ports { one_address }.name(),
                    spelt(callers)
                )
            }
            Set::Ports { one_address: true } => "hostip_ports".into(),
            Set::Ports { one_address: false } => "ports".into(),
            Set::Hairpin => "hairpin".into(),
            Set::Masquerade(subnet) => format!("masq-{}", spelt(subnet)),
            Set::Isolated => "isolated".into(),
            Set::Open => "isolated_open".into(),
            Set::Guarded => "mac_guarded".into(),
            Set::Allowed => "mac_allowed".into(),
        }
    }

    pub fn parse(name: &str) -> Option<Set> {
        let subnet = |text: &str| text.replace('_', ":").parse().ok();
        match name.split('-').collect::<Vec<_>>()[..] {
            ["masq", text] => subnet(text).map(Set::Masquerade),
            [mark, ports, callers] => {
                let bit = mark
                    .strip_prefix("mark")?
                    .parse()
                    .ok()
                    .filter(|bit| *bit < 32)?;
                Some(Set::Marked {
                    one_address: ports != "ports",
                    bit,
                    callers: subnet(callers)?,
                })
            }
            _ => Set::PORTS
                .into_iter()
                .chain(Set::ISOLATION)
                .chain(Set::SPOOFING)
                .find(|set| set.name() == name),
        }
    }

    /// Such a set exists for one network's settings, and goes when nothing needs it.
    pub fn is_per_network(self) -> bool {
        matches!(self, Set::Marked { .. } | Set::Masquerade(_))
    }

    /// The types of the key and of the value.
    pub fn types(self, table: TableFamily) -> (Vec<Datum>, Vec<Datum>) {
        let address = Datum::Address(if table == TableFamily::Ip(Family::V6) {
            Family::V6
        } else {
            Family::V4
        });
        let port = |one_address: bool| {
            one_address
                .then_some(address)
                .into_iter()
                .chain([Datum::Protocol, Datum::Port])
                .collect()
        };
        match self {
            Set::Marked { one_address, .. } => (port(one_address), vec![]),
            Set::Ports { one_address } => (port(one_address), vec![address, Datum::Port]),
            Set::Hairpin => (vec![address, address], vec![]),
            Set::Masquerade(_) => (vec![address], vec![]),
            Set::Isolated | Set::Guarded => (vec![Datum::LinkName], vec![]),
            Set::Open => (vec![Datum::LinkName, Datum::LinkName], vec![]),
            Set::Allowed => (vec![Datum::LinkName, Datum::Mac], vec![]),
        }
    }
}

/// A name as the kernel compares it.
pub fn link_name(name: &str) -> Vec<u8> {
    name.bytes().chain(std::iter::repeat(0)).take(16).collect()
}

pub fn loopback(family: Family) -> Cidr {
    let ipv4 = "127.0.0.0/8"
        .parse()
        .unwrap_or(Cidr::host(Ipv4Addr::LOCALHOST.into()));
    family.pick(ipv4, Cidr::host(Ipv6Addr::LOCALHOST.into()))
}

pub fn multicast(family: Family) -> &'static str {
    family.pick("224.0.0.0/4", "ff00::/8")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chain {
    HostPorts,
    Guard,
    Prerouting,
    Output,
    Forward,
    Postrouting,
}

impl Chain {
    pub fn name(self) -> &'static str {
        [
            "hostports",
            "guard",
            "prerouting",
            "output",
            "forward",
            "postrouting",
        ][self as usize]
    }

    pub fn hook(self) -> Option<Hook> {
        let (nat, point, priority) = match self {
            Chain::HostPorts => return None,
            Chain::Guard => (false, Hook::PREROUTING, RAW_PRIORITY),
            Chain::Prerouting => (true, Hook::PREROUTING, DNAT_PRIORITY),
            Chain::Output => (true, Hook::OUTPUT, DNAT_PRIORITY),
            Chain::Forward => (false, Hook::FORWARD, 0),
            Chain::Postrouting => (true, Hook::POSTROUTING, SNAT_PRIORITY),
        };
        Some(Hook {
            nat,
            point,
            priority,
        })
    }
}

/// A table's rules in order. A rule is recognised by its comment, so a changed rule needs a changed comment.
#[derive(Default)]
pub struct Layout(pub Vec<(Chain, Rule, String)>);

impl Layout {
    pub fn of(table: TableFamily, sets: &BTreeSet<Set>) -> Layout {
        let mut layout = Layout::default();
        match table {
            TableFamily::Ip(family) => sets
                .iter()
                .for_each(|set| layout.add_for(family, *set, sets)),
            _ if sets.contains(&Set::Allowed) => {
                let guarded =
                    Rule::default().in_set(&[Field::InputName], true, &Set::Guarded.name());
                let spoofed = guarded.in_set(
                    &[Field::InputName, Field::SourceMac],
                    false,
                    &Set::Allowed.name(),
                );
                layout.push(
                    Chain::Guard,
                    spoofed.discard(),
                    "a pod sends only from its own MAC",
                );
            }
            _ => {}
        }
        layout
    }

    fn push(&mut self, chain: Chain, rule: Rule, comment: &str) {
        let comment = format!("v1: {comment}");
        if !self
            .0
            .iter()
            .any(|(other, _, said)| (*other, said) == (chain, &comment))
        {
            self.0.push((chain, rule, comment));
        }
    }

    fn add_for(&mut self, family: Family, set: Set, all: &BTreeSet<Set>) {
        let (source, destination, name, any) = (
            Field::Source(family),
            Field::Destination(family),
            set.name(),
            Rule::default,
        );
        let key = |one_address: bool| {
            [destination, Field::Protocol, Field::DestinationPort][usize::from(!one_address)..]
                .to_vec()
        };
        match set {
            Set::Marked {
                one_address,
                bit,
                callers,
            } => {
                let local = Some(loopback(family))
                    .filter(|local| family == Family::V4 && !callers.contains(local.ip()));
                for callers in [callers].into_iter().chain(local) {
                    let from = if callers.prefix() == 0 {
                        any()
                    } else {
                        any().within(source, true, callers.0)
                    };
                    let comment = format!("{name} from {callers}");
                    self.push(
                        Chain::HostPorts,
                        from.in_set(&key(one_address), true, &name)
                            .set_mark(1 << bit),
                        &comment,
                    );
                }
                self.push(
                    Chain::Postrouting,
                    any().has_mark(1 << bit).masquerade(),
                    &format!("masquerade mark bit {bit}"),
                );
            }
            Set::Ports { one_address: true }
                if all.contains(&Set::Ports { one_address: false }) =>
            {
                for one_address in [true, false] {
                    let map = Set::Ports { one_address }.name();
                    self.push(
                        Chain::HostPorts,
                        any().dnat_by(family, &key(one_address), &map),
                        &map,
                    );
                }
                self.add_entrances(family);
            }
            Set::Hairpin => self.push(
                Chain::Postrouting,
                any()
                    .in_set(&[source, destination], true, &name)
                    .masquerade(),
                &name,
            ),
            Set::Masquerade(subnet) => {
                let leaving =
                    any()
                        .in_set(&[source], true, &name)
                        .within(destination, false, subnet.0);
                let unicast = multicast(family)
                    .parse()
                    .into_iter()
                    .fold(leaving, |rule, group: Cidr| {
                        rule.within(destination, false, group.0)
                    });
                self.push(Chain::Postrouting, unicast.masquerade(), &name);
            }
            Set::Open if all.contains(&Set::Isolated) => {
                let isolated = Set::Isolated.name();
                let between = any().in_set(&[Field::InputName], true, &isolated).in_set(
                    &[Field::OutputName],
                    true,
                    &isolated,
                );
                self.push(
                    Chain::Forward,
                    between
                        .in_set(&[Field::InputName, Field::OutputName], false, &name)
                        .discard(),
                    "ingressPolicy",
                );
            }
            _ => {}
        }
    }

    fn add_entrances(&mut self, family: Family) {
        let (source, destination, local) = (
            Field::Source(family),
            Field::Destination(family),
            loopback(family).0,
        );
        let not_for_loopback = || Rule::default().within(destination, false, local);
        let enter = |rule: Rule| rule.for_this_node().jump(Chain::HostPorts.name());
        self.push(Chain::Prerouting, enter(not_for_loopback()), "host ports");
        // IPv6 cannot route ::1 to a pod. Left alone it is refused at once, and clients fall back to IPv4.
        self.push(
            Chain::Output,
            enter(family.pick(Rule::default(), not_for_loopback())),
            "host ports",
        );
        if family == Family::V4 {
            // route_localnet lets 127.0.0.1 reach a host port, and would let pods reach the node's loopback.
            let from_a_link = Rule::default().is(Field::InputIndex, false, &1u32.to_ne_bytes());
            let intruder = from_a_link
                .within(destination, true, local)
                .within(source, false, local);
            self.push(Chain::Guard, intruder.discard(), "loopback stays private");
            for kind in ["bridge", "veth"] {
                let impostor = Rule::default().within(source, true, local).is(
                    Field::InputKind,
                    true,
                    &link_name(kind),
                );
                self.push(
                    Chain::Guard,
                    impostor.discard(),
                    &format!("no loopback source from a {kind}"),
                );
            }
        }
    }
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
            "mac_allowed",
        ] {
            assert_eq!(Set::parse(name).map(Set::name).as_deref(), Some(name));
        }
    }
}
