//! Bringing back the jump from FORWARD to the pods' openings, where no ADD has asked for it.
//!
//! An ADD puts the jump first, as the reference does. A repair cannot know which of the admin's rules
//! stood before it, and must open nothing that they close. So it goes as late as it can.

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::iptables::Edit;

use super::chains::{FORWARD, Table};
use super::checking::without_comment;
use super::lines::forward_jump;
use super::programs::Tables;
use crate::node::Node;
use crate::record::{Opening, Record};

/// The caller holds the rules lock.
pub fn restore(node: &Node, records: &[Record]) -> Result<()> {
    for family in Family::BOTH {
        let has_opening = |record: &Record| {
            matches!(record.opening(), Some(Opening::Iptables(_)))
                && !record.addresses_in(family).is_empty()
        };
        if !records.iter().any(has_opening) {
            continue;
        }
        let tables = Tables::of(node, family, None)?;
        let mut filter = tables.read(Table::Filter.name())?;
        let jump = forward_jump();
        if !filter.jumps_to(FORWARD).is_empty() || filter.is_blind_to(&jump) {
            continue;
        }
        filter.ensure_chain(FORWARD);
        filter.ensure_after(rules_before_the_end(&filter), &jump);
        tables.apply(&[filter])?;
        node.report_repair(format!("restored the jump to the iptables chain {FORWARD}"));
    }
    Ok(())
}

/// How many rules of FORWARD come before one that stops every packet.
fn rules_before_the_end(filter: &Edit) -> usize {
    let stops_all = |rule: &str| {
        let rule = without_comment(rule);
        rule == "FORWARD -j DROP" || rule.starts_with("FORWARD -j REJECT")
    };
    let rules = filter.saved().filter(|rule| rule.starts_with("FORWARD "));
    rules.take_while(|rule| !stops_all(rule)).count()
}
