//! Tables, chains and rules, in one form for iptables and nftables.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use cleat_cni::Cidr;
use cleat_net::Family;

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Input,
    Forward,
    Output,
}

/// The program with which an operator changes a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Iptables,
    Nftables,
}

pub struct Table {
    /// `None` if the table sees both families.
    pub family: Option<Family>,
    pub syntax: Syntax,
    /// The rules of every chain, by the chain's name.
    pub chains: HashMap<String, Vec<Rule>>,
    pub base_chains: Vec<BaseChain>,
}

impl Table {
    pub fn new(family: Option<Family>, syntax: Syntax) -> Table {
        Table {
            family,
            syntax,
            chains: HashMap::new(),
            base_chains: Vec::new(),
        }
    }
}

/// A chain that is attached to a hook.
pub struct BaseChain {
    pub name: String,
    pub hook: Hook,
    /// A description of the chain's policy, if that is to drop.
    pub drop_policy: Option<String>,
    /// The start of the command that puts a rule first in the chain.
    pub insert_command: String,
}

pub struct Rule {
    /// The action is taken if all of these hold.
    pub conditions: Vec<Condition>,
    pub action: Action,
    /// Tells an operator which rule this is.
    pub description: String,
}

pub struct Condition {
    pub test: Test,
    pub negated: bool,
}

pub enum Test {
    Source(Vec<Cidr>),
    Destination(Vec<Cidr>),
    /// The packet arrives on one of these links. A name that ends in `*` is a prefix.
    InLink(Vec<String>),
    /// The packet leaves by one of these links. A name that ends in `*` is a prefix.
    OutLink(Vec<String>),
    Port(Vec<RangeInclusive<u16>>),
    /// The packet has a mark that is not zero.
    Marked,
    /// The result is the same for every imagined packet, because all are UDP and of a new flow.
    Constant(bool),
    Unknown,
}

#[derive(PartialEq)]
pub enum Action {
    Accept,
    Drop,
    Return,
    Jump(String),
    Goto(String),
    Mark,
    /// The rule only counts, logs or the like.
    Continue,
    Unknown,
}

/// Parses an address, with or without a prefix length.
pub fn parse_network(text: &str) -> Option<Cidr> {
    if let Ok(network) = text.parse() {
        return Some(network);
    }
    let address = text.parse().ok()?;
    Some(Cidr::host(address))
}
