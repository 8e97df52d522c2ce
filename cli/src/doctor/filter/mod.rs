//! Follows an imagined UDP packet through the node's own firewall. It says "dropped" only when it is sure:
//! a rule that it cannot judge may accept the packet, but is never taken to drop it.

mod iptables;
mod nftables;

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use cleat_cni::{Cidr, Result};
use cleat_net::Family;
use cleat_net::nft::Nft;

/// The kernel allows no deeper nesting of chains.
const DEEPEST: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Input,
    Forward,
    Output,
}

/// The first of a new flow. `None` is a part that is not known.
#[derive(Clone)]
pub struct Packet {
    pub family: Family,
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub port: u16,
}

/// What stops a packet.
pub struct Block {
    pub cause: String,
    /// A policy, or a rule with no condition.
    pub is_wholesale: bool,
    pub is_iptables: bool,
    /// The command that puts a rule first in the chain, without the rule.
    insert: String,
}

impl Block {
    /// The command that accepts some packets, which are described in both syntaxes.
    pub fn accepting(&self, iptables: &str, nft: &str) -> String {
        if self.is_iptables {
            format!("{} {iptables} -j ACCEPT", self.insert)
        } else {
            format!("{} {nft} accept", self.insert)
        }
    }
}

enum Test {
    Source(Vec<Cidr>),
    Destination(Vec<Cidr>),
    /// Names of links. One that ends in `*` is a prefix.
    From(Vec<String>),
    To(Vec<String>),
    Port(Vec<RangeInclusive<u16>>),
    /// A mark that is not zero.
    Marked,
    /// The same for every such packet, as are its protocol and its flow's state.
    Settled(bool),
    Unknown,
}

#[derive(Clone, PartialEq)]
enum Action {
    Accept,
    Drop,
    Return,
    Jump(String),
    Goto(String),
    Mark,
    /// Counts, logs or the like.
    Continue,
    Unknown,
}

struct Rule {
    /// Each with whether it is negated.
    tests: Vec<(Test, bool)>,
    action: Action,
    text: String,
}

/// A chain at a hook.
struct Base {
    chain: String,
    hook: Hook,
    /// How its policy is shown, if that is to drop.
    drop_policy: Option<String>,
    insert: String,
}

struct Table {
    /// `None` for both.
    family: Option<Family>,
    is_iptables: bool,
    chains: HashMap<String, Vec<Rule>>,
    bases: Vec<Base>,
}

pub struct Firewall(Vec<Table>);

impl Firewall {
    pub fn read(nft: &Nft) -> Result<Firewall> {
        let mut tables = iptables::read(nft)?;
        tables.extend(nftables::read()?);
        Ok(Firewall(tables))
    }

    /// An accept in one table does not undo a drop in another, so each is followed by itself.
    pub fn blocks(&self, hook: Hook, packet: &Packet) -> impl Iterator<Item = Block> {
        let tables = self
            .0
            .iter()
            .filter(|table| table.family.is_none_or(|family| family == packet.family));
        let bases = tables.flat_map(|table| table.bases.iter().map(move |base| (table, base)));
        bases
            .filter(move |(_, base)| base.hook == hook)
            .filter_map(|(table, base)| {
                let (cause, is_wholesale) = match (Walk {
                    table,
                    packet,
                    marked: false,
                })
                .chain(&base.chain, 0)
                {
                    End::Accepted => return None,
                    End::Dropped(rule, is_wholesale) => (rule.text.clone(), is_wholesale),
                    End::Returned => (base.drop_policy.clone()?, true),
                };
                Some(Block {
                    cause,
                    is_wholesale,
                    is_iptables: table.is_iptables,
                    insert: base.insert.clone(),
                })
            })
    }
}

enum End<'a> {
    /// Or it may be.
    Accepted,
    /// By this rule, and whether no condition led to it.
    Dropped(&'a Rule, bool),
    Returned,
}

struct Walk<'a> {
    table: &'a Table,
    packet: &'a Packet,
    /// Some rule may have marked the packet.
    marked: bool,
}

impl<'a> Walk<'a> {
    fn chain(&mut self, name: &str, depth: usize) -> End<'a> {
        let Some(rules) = self.table.chains.get(name).filter(|_| depth < DEEPEST) else {
            return End::Accepted;
        };
        // After a doubtful way out of the chain, none of its drops is certain.
        let mut may_have_left = false;
        for rule in rules {
            let outcomes = rule
                .tests
                .iter()
                .map(|(test, negated)| self.holds(test).map(|holds| holds != *negated));
            let outcomes: Vec<Option<bool>> = outcomes.collect();
            if outcomes.contains(&Some(false)) {
                continue;
            }
            let certain = !outcomes.contains(&None);
            let end = match &rule.action {
                Action::Accept | Action::Unknown => End::Accepted,
                Action::Drop => End::Dropped(rule, true),
                Action::Jump(chain) | Action::Goto(chain) => self.chain(chain, depth + 1),
                Action::Mark | Action::Return | Action::Continue => End::Returned,
            };
            self.marked |= rule.action == Action::Mark;
            let leaves = matches!(rule.action, Action::Return | Action::Goto(_));
            match end {
                End::Accepted => return end,
                End::Dropped(by, wholesale) if certain && !may_have_left => {
                    return End::Dropped(by, wholesale && rule.tests.is_empty());
                }
                _ if leaves && certain => return End::Returned,
                _ => may_have_left |= leaves,
            }
        }
        End::Returned
    }

    fn holds(&self, test: &Test) -> Option<bool> {
        let within = |networks: &[Cidr], ip: Option<IpAddr>| {
            ip.map(|ip| networks.iter().any(|network| network.contains(ip)))
        };
        let named = |names: &[String], link: &Option<String>| {
            let fits = |name: &String, link: &String| {
                name.strip_suffix('*')
                    .map_or(name == link, |start| link.starts_with(start))
            };
            link.as_ref()
                .map(|link| names.iter().any(|name| fits(name, link)))
        };
        match test {
            Test::Source(networks) => within(networks, self.packet.source),
            Test::Destination(networks) => within(networks, self.packet.destination),
            // A packet from another machine or from a pod never comes by loopback.
            Test::From(names) | Test::To(names) if names[..] == ["lo"] => Some(false),
            Test::From(names) => named(names, &self.packet.from),
            Test::To(names) => named(names, &self.packet.to),
            Test::Port(ranges) => {
                Some(ranges.iter().any(|range| range.contains(&self.packet.port)))
            }
            Test::Marked => (!self.marked).then_some(false),
            Test::Settled(holds) => Some(*holds),
            Test::Unknown => None,
        }
    }
}

/// An address, with or without a prefix length.
fn network(text: &str) -> Option<Cidr> {
    text.parse()
        .ok()
        .or_else(|| text.parse().ok().map(Cidr::host))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cause for which FORWARD, with a policy of DROP, stops a pod's DNS query.
    fn cause(rules: &[&str]) -> Option<String> {
        let chains = ["FORWARD", "SUB"].into_iter();
        let table = iptables::table(
            "iptables",
            "filter",
            Family::V4,
            chains,
            rules.iter().copied(),
            |_| true,
        );
        let (source, from) = ("10.1.0.2".parse().ok(), Some("cni0".into()));
        let packet = Packet {
            family: Family::V4,
            source,
            destination: None,
            from,
            to: Some("eth0".into()),
            port: 53,
        };
        Firewall(vec![table])
            .blocks(Hook::Forward, &packet)
            .next()
            .map(|block| block.cause)
    }

    #[test]
    fn rules_for_other_packets_leave_the_policy_to_decide() {
        let others = [
            "FORWARD -m comment --comment \"not -j ACCEPT \\\" ! -s\" -j SUB",
            "FORWARD -i docker+ -j ACCEPT",
            "FORWARD ! -s 10.1.0.0/16 -j ACCEPT",
            "FORWARD -p tcp -m tcp --dport 53 -j ACCEPT",
            "FORWARD -p udp -m multiport --dports 1:52,54 -j ACCEPT",
            "SUB -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
            "SUB -m mark --mark 0x4000/0x4000 -j ACCEPT",
            "SUB -m set --match-set banned src -j DROP",
            "SUB -j RETURN",
            "SUB -j ACCEPT",
        ];
        assert!(cause(&others).unwrap().contains("policy"));
    }

    #[test]
    fn any_rule_that_may_accept_silences_the_alarm() {
        for rules in [
            &["FORWARD -j SUB", "SUB -s 10.1.0.0/16 -j ACCEPT"][..],
            &["FORWARD -i cni+ ! -o cni0 -j ACCEPT"],
            &["FORWARD -m set --match-set pods src -j ACCEPT"],
            &[
                "FORWARD -j MARK --set-xmark 0x1/0x1",
                "FORWARD -m mark --mark 0x1/0x1 -j ACCEPT",
            ],
            &[
                "FORWARD -j SUB",
                "SUB -d 10.9.0.0/16 -j RETURN",
                "SUB -j DROP",
                "FORWARD -j ACCEPT",
            ],
            &["FORWARD -j FORWARD"],
        ] {
            assert_eq!(cause(rules), None, "{rules:?}");
        }
    }

    #[test]
    fn the_rule_that_drops_is_named() {
        let rules = [
            "FORWARD -j SUB",
            "FORWARD -j ACCEPT",
            "SUB -p udp -m udp --dport 53 -j REJECT --reject-with x",
        ];
        assert!(cause(&rules).unwrap().contains("-A SUB -p udp"));
    }
}
