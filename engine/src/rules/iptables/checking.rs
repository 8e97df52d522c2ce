//! Finding out whether a record's rules are in iptables.

use std::collections::HashSet;

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::iptables::{Edit, flavours_with_chain};

use super::chains::Table;
use super::lines::Lines;
use super::programs::Tables;
use crate::node::Node;
use crate::record::Record;

/// Names one of the record's rules that iptables lacks.
pub fn missing(node: &Node, record: &Record) -> Result<Option<String>> {
    for family in Family::BOTH {
        for table in Table::ESSENTIAL {
            if let Some(rule) = missing_from(node, table, family, record)? {
                return Ok(Some(rule));
            }
        }
    }
    Ok(None)
}

fn missing_from(
    node: &Node,
    table: Table,
    family: Family,
    record: &Record,
) -> Result<Option<String>> {
    let lines = Lines::of(table, family, record);
    let Some(chain) = lines.own_chains.first().or(lines.shared_chains.first()) else {
        return Ok(None);
    };
    let mut missing = Some(format!("the iptables chain {chain}"));
    for flavour in flavours_with_chain(node.nft()?, family, table.name(), chain)? {
        let edit = Tables::of(node, family, Some(flavour))?.read(table.name())?;
        // It is enough that one flavour has all the rules.
        if missing.is_some() {
            missing = SavedRules::of(&edit).missing(&lines);
        }
    }
    Ok(missing)
}

/// A table's rules, ready for comparing. Comments are left out, because versions of the reference
/// differ in them.
pub struct SavedRules<'a> {
    table: &'a Edit,
    without_comments: HashSet<String>,
}

impl SavedRules<'_> {
    pub fn of(table: &Edit) -> SavedRules<'_> {
        SavedRules {
            table,
            without_comments: table.saved().map(without_comment).collect(),
        }
    }

    /// Names a required rule that the table lacks, or a chain of the pod's that nothing jumps to.
    pub fn missing(&self, lines: &Lines) -> Option<String> {
        for rule in lines.required() {
            if self.table.is_blind_to(rule) {
                continue;
            }
            let rule = without_comment(rule);
            if !self.without_comments.contains(&rule) {
                return Some(format!("the iptables rule `{rule}`"));
            }
        }
        for chain in &lines.own_chains {
            if self.table.jumps_to(chain).is_empty() {
                return Some(format!("the jump to the iptables chain {chain}"));
            }
        }
        None
    }
}

pub fn without_comment(rule: &str) -> String {
    let Some((before, rest)) = rule.split_once(" -m comment --comment \"") else {
        return rule.into();
    };
    // The comment ends at the first quote that is followed by a space and is not escaped.
    for (quote, _) in rest.match_indices("\" ") {
        if !rest[..quote].ends_with('\\') {
            let after = &rest[quote + 1..];
            return [before, after].concat();
        }
    }
    rule.into()
}
