//! Tables, chains and rules, in one form for iptables and nftables.

use std::collections::HashMap;

use cleat_net::Family;

use super::packet::Packet;
use super::place::{Hook, Level, Place};

/// The program with which an operator changes a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Iptables,
    Nftables,
}

pub struct Table {
    pub name: String,
    /// What a command needs to name the table: `iptables-nft -t raw`, or `inet filter`.
    pub title: String,
    pub syntax: Syntax,
    pub level: Level,
    /// `None` if the table sees both families.
    pub family: Option<Family>,
    /// The rules of each chain, by the chain's name.
    pub chains: HashMap<String, Vec<Rule>>,
    pub base_chains: Vec<BaseChain>,
}

impl Table {
    /// A chain that is missing has no rules.
    pub fn rules_of(&self, chain: &str) -> &[Rule] {
        self.chains.get(chain).map_or(&[], Vec::as_slice)
    }
}

/// A chain that is attached to a hook.
pub struct BaseChain {
    pub name: String,
    pub hook: Hook,
    pub priority: i32,
    pub is_nat: bool,
    pub drops_by_default: bool,
    /// The names of its links, if its hook is one of a link.
    pub links: Vec<String>,
}

pub struct Rule {
    pub chain: String,
    pub comment: String,
    /// Its line in `iptables-save`, without `-A `. It is empty for a rule of nftables.
    pub line: String,
    pub(super) body: Box<dyn Body>,
}

impl Rule {
    /// Tells an operator which rule this is. It may run `nft`, so it is not for a rule that is only passed.
    pub fn describe(&self) -> String {
        self.body.describe(self)
    }
}

/// The conditions and the action of a rule.
pub(super) trait Body {
    /// All that may become of the packet. With no branch, the rule does not apply.
    fn apply(&self, packet: &Packet, place: &Place) -> Vec<Branch>;
    fn is_unconditional(&self) -> bool;
    fn describe(&self, rule: &Rule) -> String;
}

pub(super) struct Branch {
    pub packet: Packet,
    pub action: Action,
    /// It is taken only if a condition holds that cannot be judged.
    pub is_doubtful: bool,
    pub member: Option<Member>,
}

impl Branch {
    pub fn new(packet: Packet, action: Action) -> Branch {
        Branch {
            packet,
            action,
            is_doubtful: false,
            member: None,
        }
    }
}

/// The element of an nftables map that gave a rule its action.
#[derive(Clone)]
pub struct Member {
    pub map: String,
    pub comment: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    /// On to the next rule.
    Continue,
    Accept,
    /// Accepts a packet whose address it has changed.
    Translate,
    Drop,
    Return,
    Jump(String),
    Goto(String),
    Unknown,
}
