//! A packet's way through the chains of one table.

use std::net::IpAddr;

use cleat_cni::Cidr;

use super::packet::Packet;
use super::ruleset::{Action, Rule, Table, Test};

/// The kernel allows no deeper nesting of chains.
const MAX_DEPTH: usize = 16;

/// What a chain does with the packet.
pub enum Verdict<'a> {
    /// The packet is accepted, or it may be.
    Accepted,
    Dropped {
        by: &'a Rule,
        /// Neither this rule nor a jump that led to it has a condition.
        is_unconditional: bool,
    },
    /// The chain decides nothing. The calling chain goes on, or the policy applies.
    Returned,
}

/// Whether a rule applies to the packet.
#[derive(Clone, Copy, PartialEq)]
enum Applies {
    Yes,
    No,
    Maybe,
}

/// Follows the packet from the start of a base chain.
pub fn verdict<'a>(table: &'a Table, chain: &str, packet: &'a Packet) -> Verdict<'a> {
    let mut walk = Walk {
        table,
        packet,
        may_be_marked: false,
    };
    walk.follow_chain(chain, 0)
}

struct Walk<'a> {
    table: &'a Table,
    packet: &'a Packet,
    /// An earlier rule may have marked the packet.
    may_be_marked: bool,
}

impl<'a> Walk<'a> {
    fn follow_chain(&mut self, name: &str, depth: usize) -> Verdict<'a> {
        if depth >= MAX_DEPTH {
            return Verdict::Accepted;
        }
        let Some(rules) = self.table.chains.get(name) else {
            return Verdict::Accepted;
        };
        // Once the packet may have left the chain, none of the later drops is certain.
        let mut may_have_left = false;
        for rule in rules {
            let applies = self.applies(rule);
            if applies == Applies::No {
                continue;
            }
            match self.take_action(rule, depth) {
                Verdict::Accepted => return Verdict::Accepted,
                Verdict::Dropped {
                    by,
                    is_unconditional,
                } if applies == Applies::Yes && !may_have_left => {
                    return Verdict::Dropped {
                        by,
                        is_unconditional: is_unconditional && rule.conditions.is_empty(),
                    };
                }
                Verdict::Dropped { .. } | Verdict::Returned => {}
            }
            let leaves_chain = matches!(rule.action, Action::Return | Action::Goto(_));
            if leaves_chain {
                if applies == Applies::Yes {
                    return Verdict::Returned;
                }
                may_have_left = true;
            }
        }
        Verdict::Returned
    }

    /// What becomes of the packet if the rule applies.
    fn take_action(&mut self, rule: &'a Rule, depth: usize) -> Verdict<'a> {
        match &rule.action {
            Action::Accept | Action::Unknown => Verdict::Accepted,
            Action::Drop => Verdict::Dropped {
                by: rule,
                is_unconditional: true,
            },
            Action::Jump(chain) | Action::Goto(chain) => self.follow_chain(chain, depth + 1),
            Action::Mark => {
                self.may_be_marked = true;
                Verdict::Returned
            }
            Action::Return | Action::Continue => Verdict::Returned,
        }
    }

    fn applies(&self, rule: &Rule) -> Applies {
        let mut applies = Applies::Yes;
        for condition in &rule.conditions {
            let Some(passes) = self.passes(&condition.test) else {
                applies = Applies::Maybe;
                continue;
            };
            let holds = if condition.negated { !passes } else { passes };
            if !holds {
                return Applies::No;
            }
        }
        applies
    }

    /// Whether the packet passes the test. It is `None` if that is not known.
    fn passes(&self, test: &Test) -> Option<bool> {
        let packet = self.packet;
        match test {
            Test::Source(networks) => Some(is_within(packet.source?, networks)),
            Test::Destination(networks) => Some(is_within(packet.destination?, networks)),
            // A packet from another machine or from a pod never uses loopback.
            Test::InLink(names) | Test::OutLink(names) if names[..] == ["lo"] => Some(false),
            Test::InLink(names) => Some(is_named(packet.in_link.as_ref()?, names)),
            Test::OutLink(names) => Some(is_named(packet.out_link.as_ref()?, names)),
            Test::Port(ranges) => Some(ranges.iter().any(|range| range.contains(&packet.port))),
            Test::Marked if self.may_be_marked => None,
            Test::Marked => Some(false),
            Test::Constant(passes) => Some(*passes),
            Test::Unknown => None,
        }
    }
}

fn is_within(ip: IpAddr, networks: &[Cidr]) -> bool {
    networks.iter().any(|network| network.contains(ip))
}

fn is_named(link: &str, names: &[String]) -> bool {
    names.iter().any(|name| match name.strip_suffix('*') {
        Some(prefix) => link.starts_with(prefix),
        None => link == name,
    })
}
