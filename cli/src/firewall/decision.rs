//! What a hook has done with the packet, and by which rules.

use super::packet::{Ends, Packet};
use super::place::Hook;
use super::ruleset::{BaseChain, Member, Rule, Syntax, Table};
use crate::output::shell_word;

/// One way through a hook.
#[derive(Clone)]
pub struct Passage<'a> {
    pub packet: Packet,
    pub fate: Fate,
    /// Unless the packet has passed, the last is the one that ended its way.
    pub decisions: Vec<Decision<'a>>,
    /// A rule that could not be judged, and that was taken to apply.
    pub doubt: Option<&'a Rule>,
}

impl From<Packet> for Passage<'_> {
    fn from(packet: Packet) -> Self {
        Passage {
            packet,
            fate: Fate::Passed,
            decisions: Vec::new(),
            doubt: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Passed,
    Dropped,
    /// A rule has done something that cannot be followed.
    Unknown,
}

#[derive(Clone)]
pub struct Decision<'a> {
    pub effect: Effect,
    pub table: &'a Table,
    pub(super) base_chain: &'a BaseChain,
    /// The jumps that led to the deciding rule, and that rule. With none, the chain's policy has decided.
    pub path: Vec<Applied<'a>>,
}

#[derive(Clone)]
pub struct Applied<'a> {
    pub rule: &'a Rule,
    pub member: Option<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Accept,
    Drop,
    Translate {
        before: Ends,
        after: Ends,
    },
    /// It has cleared these bits of the packet's mark.
    Unmark(u32),
    Untrack,
    Unknown,
}

impl<'a> Decision<'a> {
    pub fn hook(&self) -> Hook {
        self.base_chain.hook
    }

    pub fn rule(&self) -> Option<&'a Rule> {
        Some(self.path.last()?.rule)
    }

    /// Whether it is a policy, or no rule on its path has a condition.
    pub fn is_unconditional(&self) -> bool {
        let mut path = self.path.iter();
        path.all(|applied| applied.rule.body.is_unconditional())
    }

    pub fn is_the_same_as(&self, other: &Decision) -> bool {
        let rule = |decision: &Decision| decision.rule().map(std::ptr::from_ref);
        std::ptr::eq(self.base_chain, other.base_chain) && rule(self) == rule(other)
    }

    /// Describes the rule, or the policy that drops.
    pub fn cause(&self) -> String {
        let chain = &self.base_chain.name;
        let table = &self.table.title;
        match (self.rule(), self.table.syntax) {
            (Some(rule), _) if rule.chain == *chain => rule.describe(),
            (Some(rule), _) => format!("{}, which is reached from {chain}", rule.describe()),
            (None, Syntax::Iptables) => format!("the policy of {chain} in {table} is DROP"),
            (None, Syntax::Nftables) => {
                let chain = shell_word(chain);
                format!("the policy of the nftables chain {table} {chain} is drop")
            }
        }
    }

    /// The command that accepts some packets first in the base chain. The caller describes them in
    /// both syntaxes.
    pub fn accept_command(&self, iptables_match: &str, nft_match: &str) -> String {
        let chain = shell_word(&self.base_chain.name);
        let table = &self.table.title;
        match self.table.syntax {
            Syntax::Iptables => format!("{table} -I {chain} {iptables_match} -j ACCEPT"),
            Syntax::Nftables => format!("nft insert rule {table} {chain} {nft_match} accept"),
        }
    }
}
