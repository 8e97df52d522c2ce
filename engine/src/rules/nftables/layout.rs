//! The chains and rules that follow from a table's sets.

use std::collections::BTreeSet;

use cleat_cni::Cidr;
use cleat_net::Family;
use cleat_net::nft::{Field, Hook, Rule, TableFamily};

use super::sets::{PortKey, Set};
use crate::rules::guarded_links::LinkPattern;
use crate::rules::special_ranges::{loopback, multicast};

/// After iptables' NAT, so that kube-proxy's service rules win over a host port (CVE-2019-9946).
pub const DNAT_PRIORITY: i32 = -95;
pub const SNAT_PRIORITY: i32 = 105;
/// Before connection tracking, while a reply to 127.0.0.1 still has the node's address.
const RAW_PRIORITY: i32 = -300;
const FILTER_PRIORITY: i32 = 0;
/// The comments of an earlier release's loopback guard, which covered all links. A table that
/// still has it is whole, and gets today's guard when it is next written.
pub const EARLIER_GUARD: [&str; 3] = [
    "v1: loopback stays private",
    "v1: no loopback source from a bridge",
    "v1: no loopback source from a veth",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chain {
    HostPorts,
    Guard,
    Prerouting,
    Output,
    Forward,
    /// Stops the packets that masquerading would miss. An earlier release's table lacks it.
    Invalid,
    Postrouting,
}

impl Chain {
    pub fn name(self) -> &'static str {
        match self {
            Chain::HostPorts => "hostports",
            Chain::Guard => "guard",
            Chain::Prerouting => "prerouting",
            Chain::Output => "output",
            Chain::Forward => "forward",
            Chain::Invalid => "invalid_packets",
            Chain::Postrouting => "postrouting",
        }
    }

    /// A chain that is only jumped to has no hook.
    pub fn hook(self) -> Option<Hook> {
        match self {
            Chain::HostPorts => None,
            Chain::Guard => Some(Hook {
                nat: false,
                point: Hook::PREROUTING,
                priority: RAW_PRIORITY,
            }),
            Chain::Prerouting => Some(Hook {
                nat: true,
                point: Hook::PREROUTING,
                priority: DNAT_PRIORITY,
            }),
            Chain::Output => Some(Hook {
                nat: true,
                point: Hook::OUTPUT,
                priority: DNAT_PRIORITY,
            }),
            Chain::Forward | Chain::Invalid => Some(Hook {
                nat: false,
                point: Hook::FORWARD,
                priority: FILTER_PRIORITY,
            }),
            Chain::Postrouting => Some(Hook {
                nat: true,
                point: Hook::POSTROUTING,
                priority: SNAT_PRIORITY,
            }),
        }
    }
}

/// A rule is recognised by its chain and its comment, so a changed rule needs a changed comment.
pub struct PlacedRule {
    pub chain: Chain,
    pub rule: Rule,
    pub comment: String,
}

/// A table's rules, in order.
#[derive(Default)]
pub struct Layout {
    pub rules: Vec<PlacedRule>,
}

impl Layout {
    pub fn of(table: TableFamily, sets: &BTreeSet<Set>) -> Layout {
        let mut layout = Layout::default();
        if let TableFamily::Ip(family) = table {
            for set in sets {
                layout.add_rules_for(family, *set, sets);
            }
        } else if sets.contains(&Set::Allowed) {
            layout.add_spoof_guard();
        }
        layout
    }

    pub fn chains(&self) -> BTreeSet<Chain> {
        self.rules.iter().map(|rule| rule.chain).collect()
    }

    /// Several sets may call for the same rule. It is added once.
    fn push(&mut self, chain: Chain, rule: Rule, comment: &str) {
        let comment = format!("v1: {comment}");
        let mut earlier = self.rules.iter();
        if earlier.any(|other| other.chain == chain && other.comment == comment) {
            return;
        }
        self.rules.push(PlacedRule {
            chain,
            rule,
            comment,
        });
    }

    /// Rules that use two sets are added at the later one, and only if `all` has both.
    fn add_rules_for(&mut self, family: Family, set: Set, all: &BTreeSet<Set>) {
        match set {
            Set::Marked { key, bit, callers } => self.add_marking(family, key, bit, callers),
            Set::Ports(PortKey::OneAddress) if all.contains(&Set::Ports(PortKey::AnyAddress)) => {
                self.add_dnat(family);
                self.add_source_ranges(family, all);
                self.add_entrances(family);
            }
            Set::Localnet(links) => self.add_loopback_guard(links),
            Set::Hairpin => self.add_hairpin(family),
            Set::Unmasqueraded(range) => self.add_exclusion(family, range),
            Set::Masquerade(subnet) => self.add_masquerade(family, subnet),
            Set::Callable => self.add_calls_to_host_ports(family),
            Set::Open if all.contains(&Set::Isolated) => self.add_isolation(),
            _ => {}
        }
    }

    /// Marks packets that `callers`, or the node's loopback, send to a host port. Masquerades
    /// marked packets as they leave.
    fn add_marking(&mut self, family: Family, key: PortKey, bit: u8, callers: Cidr) {
        let set = Set::Marked { key, bit, callers }.name();
        let mark = 1 << bit;
        let mut sources = vec![callers];
        if family == Family::V4 && !callers.contains(loopback(family).ip()) {
            sources.push(loopback(family));
        }
        for source in sources {
            let rule = within(Rule::default(), Field::Source(family), source)
                .member_of(&port_fields(family, key), &set)
                .set_mark(mark);
            self.push(Chain::HostPorts, rule, &format!("{set} from {source}"));
        }
        let rule = Rule::default().has_mark(mark).masquerade();
        let comment = format!("masquerade mark bit {bit}");
        self.push(Chain::Postrouting, rule, &comment);
    }

    /// A port on one address of the node is looked up before a port on all of them.
    fn add_dnat(&mut self, family: Family) {
        for key in [PortKey::OneAddress, PortKey::AnyAddress] {
            let map = Set::Ports(key).name();
            let rule = Rule::default().dnat_by(family, &port_fields(family, key), &map);
            self.push(Chain::HostPorts, rule, &map);
        }
    }

    /// Lets the callers of each range in to its private ports, and turns all others away. The
    /// node's own packets do not pass this chain.
    fn add_source_ranges(&mut self, family: Family, all: &BTreeSet<Set>) {
        // This is the order in which the maps of ports are asked.
        for key in [PortKey::OneAddress, PortKey::AnyAddress] {
            let port = port_fields(family, key);
            for &set in all {
                if let Set::OpenTo {
                    key: its_key,
                    callers,
                } = set
                    && its_key == key
                {
                    let rule = within(Rule::default(), Field::Source(family), callers)
                        .member_of(&port, &set.name())
                        .outside(Field::Destination(family), loopback(family).0)
                        .for_this_node()
                        .jump(Chain::HostPorts.name());
                    self.push(Chain::Prerouting, rule, &set.name());
                }
            }
            if all.contains(&Set::Private(key)) {
                let set = Set::Private(key).name();
                let rule = Rule::default().member_of(&port, &set).leave_chain();
                self.push(Chain::Prerouting, rule, &set);
            }
        }
    }

    /// Sends packets for the node's own addresses to the chain of host ports.
    fn add_entrances(&mut self, family: Family) {
        let not_for_loopback =
            || Rule::default().outside(Field::Destination(family), loopback(family).0);
        let from_outside = not_for_loopback();
        let from_the_node = match family {
            Family::V4 => Rule::default(),
            // IPv6 cannot route ::1 to a pod. Left alone, a call to it is refused at once, and
            // clients fall back to IPv4.
            Family::V6 => not_for_loopback(),
        };
        self.add_entrance(Chain::Prerouting, from_outside);
        self.add_entrance(Chain::Output, from_the_node);
    }

    fn add_entrance(&mut self, chain: Chain, condition: Rule) {
        let rule = condition.for_this_node().jump(Chain::HostPorts.name());
        self.push(chain, rule, "host ports");
    }

    /// `route_localnet` lets 127.0.0.1 reach a host port. Without these rules it would also let
    /// whatever is on the links reach the node's loopback addresses, or send from one.
    fn add_loopback_guard(&mut self, links: LinkPattern) {
        let set = Set::Localnet(links).name();
        let sides = [
            ("from", Field::Source(Family::V4)),
            ("to", Field::Destination(Family::V4)),
        ];
        for (side, address) in sides {
            let rule = Rule::default()
                .inside(address, loopback(Family::V4).0)
                .equals(Field::InputName, links.bytes())
                .discard();
            let comment = format!("{set}: nothing {side} loopback");
            self.push(Chain::Guard, rule, &comment);
        }
    }

    fn add_hairpin(&mut self, family: Family) {
        let set = Set::Hairpin.name();
        let rule = Rule::default()
            .member_of(&[Field::Source(family), Field::Destination(family)], &set)
            .masquerade();
        self.push(Chain::Postrouting, rule, &set);
    }

    /// Takes what pods send to `range` past the rules of [`Layout::add_masquerade`].
    fn add_exclusion(&mut self, family: Family, range: Cidr) {
        let set = Set::Unmasqueraded(range).name();
        let exclude = |start: Rule| {
            within(start, Field::Destination(family), range)
                .member_of(&[Field::Source(family)], &set)
                .leave_chain()
        };
        self.push(Chain::Invalid, exclude(Rule::default().is_invalid()), &set);
        self.push(Chain::Postrouting, exclude(Rule::default()), &set);
    }

    /// Masquerades the unicast packets that pods send out of their subnet. NAT skips a packet that
    /// belongs to no tracked flow, so that is dropped before it leaves with the pod's address.
    fn add_masquerade(&mut self, family: Family, subnet: Cidr) {
        let set = Set::Masquerade(subnet).name();
        let leaving = |start: Rule| {
            let rule = start
                .member_of(&[Field::Source(family)], &set)
                .outside(Field::Destination(family), subnet.0);
            match multicast(family).parse::<Cidr>() {
                Ok(groups) => rule.outside(Field::Destination(family), groups.0),
                Err(_) => rule,
            }
        };
        let invalid = leaving(Rule::default().is_invalid());
        self.push(Chain::Invalid, invalid.discard(), &set);
        // This comparison spares other networks' connections the lookup.
        let from_subnet = Rule::default().inside(Field::Source(family), subnet.0);
        self.push(Chain::Postrouting, leaving(from_subnet).masquerade(), &set);
    }

    /// Takes the flows that DNAT sends to a pod past [`Layout::add_isolation`], in both directions,
    /// unless the caller is on the pod's own bridge.
    fn add_calls_to_host_ports(&mut self, family: Family) {
        let set = Set::Callable.name();
        let receiver = Field::Destination(family);
        let requests = Rule::default()
            .is_redirected()
            .is_request()
            .member_of(&[receiver, Field::OutputName], &set)
            .not_member_of(&[receiver, Field::InputName], &set)
            .leave_chain();
        self.push(Chain::Forward, requests, "allowHostPorts: requests");
        let sender = Field::Source(family);
        let replies = Rule::default()
            .is_redirected()
            .is_reply()
            .member_of(&[sender, Field::InputName], &set)
            .not_member_of(&[sender, Field::OutputName], &set)
            .leave_chain();
        self.push(Chain::Forward, replies, "allowHostPorts: replies");
    }

    /// Drops packets between isolated bridges, unless that pair of bridges is open.
    fn add_isolation(&mut self) {
        let isolated = Set::Isolated.name();
        let rule = Rule::default()
            .member_of(&[Field::InputName], &isolated)
            .member_of(&[Field::OutputName], &isolated)
            .not_member_of(&[Field::InputName, Field::OutputName], &Set::Open.name())
            .discard();
        self.push(Chain::Forward, rule, "ingressPolicy");
    }

    fn add_spoof_guard(&mut self) {
        let rule = Rule::default()
            .member_of(&[Field::InputName], &Set::Guarded.name())
            .not_member_of(&[Field::InputName, Field::SourceMac], &Set::Allowed.name())
            .discard();
        self.push(Chain::Guard, rule, "a pod sends only from its own MAC");
    }
}

/// Narrows a rule to packets whose address in `field` is in `range`.
fn within(rule: Rule, field: Field, range: Cidr) -> Rule {
    if range.prefix() == 0 {
        return rule;
    }
    rule.inside(field, range.0)
}

/// The fields of a packet that make up the key of a host port.
fn port_fields(family: Family, key: PortKey) -> Vec<Field> {
    match key {
        PortKey::AnyAddress => vec![Field::Protocol, Field::DestinationPort],
        PortKey::OneAddress => vec![
            Field::Destination(family),
            Field::Protocol,
            Field::DestinationPort,
        ],
    }
}
