//! What stops some traffic, and whether that is a fault.

use cleat_cni::Cidr;

use super::samples::Traffic;
use crate::firewall::{Decision, Effect, Hook, Syntax};
use crate::journey::{Obstacle, Stop, Way};
use crate::survey::{Entry, Network};

/// How the names of chains and tables begin whose job it is to drop some of the pods' traffic: those of
/// network policies, of Services with no endpoints, and of the plugins themselves.
const MEANT_TO_DROP: [&str; 10] = [
    "KUBE-",
    "kube-",
    "cali-",
    "calico",
    "CILIUM",
    "WEAVE-NPC",
    "CNI-ISOLATION",
    "cni-br-iface",
    "cni_plugins",
    "cleat",
];

#[derive(Clone)]
pub enum Cause<'a> {
    Rule(Decision<'a>),
    /// A rule keeps the packets from conntrack, and so from NAT.
    Untracked(Decision<'a>),
    Other {
        obstacle: Obstacle,
        text: String,
        remedy: String,
    },
}

/// One cause, with all pods of one network that it hits.
pub struct Hindrance<'a> {
    pub cause: Cause<'a>,
    /// The first traffic that it was seen to stop.
    pub traffic: Traffic,
    pub stops_the_answer: bool,
    /// NAT had put the node's address in place of the pod's, where the packet was stopped.
    pub hides_the_pod: bool,
    pub network: &'a Network,
    pub subnets: Vec<Cidr>,
    pub pods: Vec<&'a Entry>,
}

impl<'a> Cause<'a> {
    /// `None` if the way's stop is meant, or is another check's to report.
    pub fn of(way: &Way<'a>) -> Option<Cause<'a>> {
        let untracking = way.decisions().find(|it| it.effect == Effect::Untrack);
        match way.stop.as_ref()? {
            Stop::Dropped(decision) if !is_meant(decision) => Some(Cause::Rule(decision.clone())),
            Stop::Dropped(_)
            | Stop::Blocked {
                obstacle: Obstacle::Untracked,
                ..
            } => Some(Cause::Untracked(untracking?.clone())),
            Stop::Blocked {
                obstacle:
                    obstacle @ (Obstacle::Route
                    | Obstacle::Uplink
                    | Obstacle::Neighbour
                    | Obstacle::Isolation),
                text,
                remedy,
            } => Some(Cause::Other {
                obstacle: *obstacle,
                text: text.clone(),
                remedy: remedy.clone(),
            }),
            Stop::Blocked { .. } | Stop::Unknown => None,
        }
    }

    /// Whether the firewall plugin would get a pod's packets past it.
    pub fn yields_to_the_firewall_plugin(&self) -> bool {
        matches!(self, Cause::Rule(decision)
            if decision.table.syntax == Syntax::Iptables
                && decision.table.name == "filter"
                && decision.hook() == Hook::Forward)
    }

    pub fn picks_out_traffic(&self) -> bool {
        match self {
            Cause::Rule(decision) => !decision.is_unconditional(),
            _ => self.is_isolation(),
        }
    }

    pub fn is_isolation(&self) -> bool {
        matches!(
            self,
            Cause::Other {
                obstacle: Obstacle::Isolation,
                ..
            }
        )
    }

    fn is_the_same_as(&self, other: &Cause) -> bool {
        match (self, other) {
            (Cause::Rule(one), Cause::Rule(other)) => one.is_the_same_as(other),
            (Cause::Untracked(one), Cause::Untracked(other)) => one.is_the_same_as(other),
            (
                Cause::Other { obstacle: one, .. },
                Cause::Other {
                    obstacle: other, ..
                },
            ) => one == other,
            _ => false,
        }
    }
}

fn is_meant(decision: &Decision) -> bool {
    let chains = decision.path.iter().map(|applied| &applied.rule.chain);
    let mut names = chains.chain([&decision.table.name]);
    names.any(|name| MEANT_TO_DROP.iter().any(|start| name.starts_with(start)))
}

/// Adds the hindrance, or its pods to a known one.
pub fn merge<'a>(known: &mut Vec<Hindrance<'a>>, new: Hindrance<'a>) {
    let is_the_same = |known: &&mut Hindrance| {
        std::ptr::eq(known.network, new.network) && known.cause.is_the_same_as(&new.cause)
    };
    let Some(known) = known.iter_mut().find(is_the_same) else {
        known.push(new);
        return;
    };
    for subnet in new.subnets {
        if !known.subnets.contains(&subnet) {
            known.subnets.push(subnet);
        }
    }
    for pod in new.pods {
        if !known.pods.iter().any(|known| std::ptr::eq(*known, pod)) {
            known.pods.push(pod);
        }
    }
}
