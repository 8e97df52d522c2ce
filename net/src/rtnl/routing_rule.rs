//! Routing rules, which choose the table in which a packet's route is looked up.

use std::io;
use std::net::IpAddr;

use nix::errno::Errno;
use nix::libc::{self, RTM_DELRULE, RTM_GETRULE, RTM_NEWRULE};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};

use super::connection::Rtnl;
use super::request::{CREATE_NEW, encode};
use crate::attr::Reader;
use crate::error::{Doing, Tolerate};
use crate::family::Family;

// The layout of struct fib_rule_hdr.
const HEADER_FLAGS: usize = 8;
const HEADER_LENGTH: usize = 12;

// These are from linux/fib_rules.h.
const FRA_SRC: u16 = 2;
const FRA_PRIORITY: u16 = 6;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_PROTOCOL: u16 = 21;
const FR_ACT_TO_TBL: u8 = 1;

/// The attributes that the kernel lists for a rule which matches only a source.
const OF_A_SOURCE_RULE: [u16; 5] = [
    FRA_SRC,
    FRA_PRIORITY,
    FRA_SUPPRESS_PREFIXLEN,
    FRA_TABLE,
    FRA_PROTOCOL,
];

/// A rule that leads to a table.
#[derive(Clone, Debug, PartialEq)]
pub struct RoutingRule {
    pub family: Family,
    pub table: u32,
    pub priority: u32,
    /// Present if the rule takes all packets from this one address, and no others.
    pub source: Option<IpAddr>,
}

impl RoutingRule {
    pub(crate) fn parse(payload: &[u8]) -> Option<RoutingRule> {
        let [family, _, _, _, table, _, _, action] = Reader(payload).array()?;
        if action != FR_ACT_TO_TBL {
            return None;
        }
        let mut families = Family::BOTH.into_iter();
        let family = families.find(|known| known.number() == family)?;
        let attributes = Reader::after(HEADER_LENGTH, payload);
        let number = |kind| attributes.get(kind).and_then(Reader::u32);
        Some(RoutingRule {
            family,
            table: number(FRA_TABLE).unwrap_or(table.into()),
            priority: number(FRA_PRIORITY).unwrap_or(0),
            source: only_source(payload),
        })
    }
}

fn only_source(payload: &[u8]) -> Option<IpAddr> {
    let [_, _, source_prefix, type_of_service] = Reader(payload).array()?;
    let flags = Reader::after(HEADER_FLAGS, payload).u32()?;
    let attributes = Reader::after(HEADER_LENGTH, payload);
    let source = attributes.get(FRA_SRC)?.ip()?;
    let matches_more = type_of_service != 0
        || flags != 0
        || attributes
            .iter()
            .any(|(kind, _)| !OF_A_SOURCE_RULE.contains(&kind));
    if matches_more || source_prefix != whole_prefix(source) {
        return None;
    }
    Some(source)
}

fn whole_prefix(ip: IpAddr) -> u8 {
    Family::of(ip).pick(32, 128)
}

fn source_rule(source: IpAddr, table: u32) -> RuleMessage {
    let mut message = RuleMessage::default();
    message.header.family = Family::of(source).number().into();
    message.header.src_len = whole_prefix(source);
    message.header.table = libc::RT_TABLE_UNSPEC;
    message.header.action = RuleAction::ToTable;
    message.attributes = vec![RuleAttribute::Source(source), RuleAttribute::Table(table)];
    message
}

impl Rtnl {
    /// The rules of both families, each family's in the order in which they are tried.
    pub fn routing_rules(&self) -> io::Result<Vec<RoutingRule>> {
        let query = encode(&RuleMessage::default());
        let rules = self
            .socket
            .dump(RTM_GETRULE, &query, RoutingRule::parse)
            // A kernel without policy routing has no rules.
            .tolerate(&[Errno::EOPNOTSUPP])
            .doing(format_args!("list the routing rules"))?;
        Ok(rules.unwrap_or_default())
    }

    /// Adds a rule for the packets from `source`, ahead of all but the rule for local addresses.
    /// The kernel adds it even if there is one like it.
    pub fn add_source_rule(&self, source: IpAddr, table: u32) -> io::Result<()> {
        self.socket
            .change(
                RTM_NEWRULE,
                CREATE_NEW,
                &encode(&source_rule(source, table)),
            )
            .doing(format_args!(
                "add the routing rule from {source} to table {table}"
            ))
    }

    /// Deletes the rule at `priority`. One that is gone already is no error.
    pub fn delete_source_rule(&self, source: IpAddr, table: u32, priority: u32) -> io::Result<()> {
        let mut request = source_rule(source, table);
        request.attributes.push(RuleAttribute::Priority(priority));
        self.socket
            .change(RTM_DELRULE, 0, &encode(&request))
            .tolerate(&[Errno::ENOENT])
            .doing(format_args!(
                "remove the routing rule from {source} to table {table}"
            ))?;
        Ok(())
    }
}
