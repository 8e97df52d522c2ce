//! The tables that see IP packets, with their base chains and rules.

use std::fmt::{self, Display};
use std::io;

use super::expression::Expression;
use super::parse::{self, number};
use super::uapi::*;
use crate::attr::{Reader, Writer};
use crate::family::Family;
use crate::nfnetlink;
use crate::nft::{Nft, user_data};

/// The family of a table, which says where it sees packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Ip(Family),
    Inet,
    Bridge,
    Device,
}

impl Layer {
    const ALL: [Layer; 5] = [
        Layer::Ip(Family::V4),
        Layer::Ip(Family::V6),
        Layer::Inet,
        Layer::Bridge,
        Layer::Device,
    ];

    fn number(self) -> u8 {
        match self {
            Layer::Ip(family) => family.number(),
            Layer::Inet => NFPROTO_INET,
            Layer::Bridge => NFPROTO_BRIDGE,
            Layer::Device => NFPROTO_NETDEV,
        }
    }

    /// As the `nft` program calls it.
    pub fn word(self) -> &'static str {
        match self {
            Layer::Ip(family) => family.pick("ip", "ip6"),
            Layer::Inet => "inet",
            Layer::Bridge => "bridge",
            Layer::Device => "netdev",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub layer: Layer,
    pub name: String,
}

impl TableName {
    pub(super) fn message(&self) -> Writer {
        nfnetlink::message(self.layer.number()).text(NFTA_TABLE_NAME, &self.name)
    }

    /// `None` for a table of ARP's.
    fn parse(payload: &[u8]) -> Option<TableName> {
        let family = Reader(payload).u8()?;
        let mut layers = Layer::ALL.into_iter();
        Some(TableName {
            layer: layers.find(|layer| layer.number() == family)?,
            name: nfnetlink::attributes(payload).get(NFTA_TABLE_NAME)?.text(),
        })
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.layer.word(), self.name)
    }
}

#[derive(Clone, Debug)]
pub struct BaseChain {
    pub table: TableName,
    pub name: String,
    /// The kernel's number for the hook, in the table's layer.
    pub hook: u32,
    pub priority: i32,
    pub is_nat: bool,
    pub drops_by_default: bool,
    /// The names of its links, if its hook is one of a link.
    pub links: Vec<String>,
    /// Its table has been switched off.
    pub is_dormant: bool,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub chain: String,
    pub handle: u64,
    pub comment: String,
    pub expressions: Vec<Expression>,
}

impl Rule {
    pub(crate) fn parse(payload: &[u8]) -> Option<Rule> {
        let attributes = nfnetlink::attributes(payload);
        let listed = attributes.get(NFTA_RULE_EXPRESSIONS).unwrap_or_default();
        let expressions = listed.iter().map(|(_, it)| parse::expression(it));
        Some(Rule {
            chain: attributes.get(NFTA_RULE_CHAIN)?.text(),
            handle: attributes.get(NFTA_RULE_HANDLE)?.be64()?,
            comment: user_data::read_comment(attributes.get(NFTA_RULE_USERDATA)),
            expressions: expressions.collect(),
        })
    }
}

/// The base chains of all tables.
pub fn base_chains(nft: &Nft) -> io::Result<Vec<BaseChain>> {
    let of_all_families = nfnetlink::message(nfnetlink::NFPROTO_UNSPEC);
    let dormant = nft.dump(NFT_MSG_GETTABLE, &of_all_families, |payload| {
        let flags = number(nfnetlink::attributes(payload), NFTA_TABLE_FLAGS)?;
        TableName::parse(payload).filter(|_| flags & NFT_TABLE_F_DORMANT != 0)
    })?;
    nft.dump(NFT_MSG_GETCHAIN, &of_all_families, |payload| {
        let attributes = nfnetlink::attributes(payload);
        let hook = attributes.get(NFTA_CHAIN_HOOK)?;
        let table = TableName::parse(payload)?;
        Some(BaseChain {
            is_dormant: dormant.contains(&table),
            table,
            name: attributes.get(NFTA_CHAIN_NAME)?.text(),
            hook: number(hook, NFTA_HOOK_HOOKNUM)?,
            priority: number(hook, NFTA_HOOK_PRIORITY)?.cast_signed(),
            is_nat: attributes.get(NFTA_CHAIN_TYPE)?.text() == "nat",
            drops_by_default: number(attributes, NFTA_CHAIN_POLICY)?.cast_signed() == NF_DROP,
            links: links_of(hook),
        })
    })
}

fn links_of(hook: Reader) -> Vec<String> {
    match hook.get(NFTA_HOOK_DEVS) {
        Some(list) => list.iter().map(|(_, name)| name.text()).collect(),
        None => hook
            .get(NFTA_HOOK_DEV)
            .map(Reader::text)
            .into_iter()
            .collect(),
    }
}

/// All rules of a table, those of each chain in their order.
pub fn rules(nft: &Nft, table: &TableName) -> io::Result<Vec<Rule>> {
    nft.dump(NFT_MSG_GETRULE, &table.message(), Rule::parse)
}
