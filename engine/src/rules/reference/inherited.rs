//! Finding and removing the rules that the reference made for an attachment.

use std::net::IpAddr;

use cleat_cni::{Attachment, Result};
use cleat_net::nft::{Batch, ListedRule, Table};
use cleat_net::{Family, octets};

use super::names::{
    self, MASQUERADE_CHAIN, MASQUERADE_TABLE, SPOOF_CHAIN, SPOOF_TABLE, SpoofNames,
};
use crate::node::Node;
use crate::record::{Parts, Record};
use crate::rules::iptables;
use crate::rules::nft_script::HOST_PORTS;

struct Found {
    table: Table<'static>,
    rule: ListedRule,
}

/// The owner's rules in the reference's nftables tables. The rules of host ports name only the
/// container, so `addresses`, if any are known, tell its networks apart.
fn find(node: &Node, owner: &Attachment, parts: Parts, addresses: &[IpAddr]) -> Result<Vec<Found>> {
    let nft = node.nft()?;
    let mut found = Vec::new();
    if parts.interface {
        let table = MASQUERADE_TABLE;
        let comment = names::masquerade_comment(owner);
        for rule in nft.rules(table, Some(MASQUERADE_CHAIN))? {
            if rule.comment.starts_with(&comment) {
                found.push(Found { table, rule });
            }
        }
        let table = SPOOF_TABLE;
        let comment = SpoofNames::of(owner).comment;
        for rule in nft.rules(table, Some(SPOOF_CHAIN))? {
            if rule.comment == comment {
                found.push(Found { table, rule });
            }
        }
    }
    if parts.ports {
        for table in Family::BOTH.map(names::ports_table) {
            for rule in nft.rules(table, None)? {
                if rule.comment == *owner.container
                    && (addresses.is_empty() || mentions_any(&rule, addresses))
                {
                    found.push(Found { table, rule });
                }
            }
        }
    }
    Ok(found)
}

fn mentions_any(rule: &ListedRule, addresses: &[IpAddr]) -> bool {
    let mut addresses = addresses.iter();
    addresses.any(|ip| rule.constants.contains(&octets(*ip)))
}

/// Removes the owner's rules from the reference's nftables tables. Returns whether there were any.
pub fn remove(node: &Node, owner: &Attachment, parts: Parts, addresses: &[IpAddr]) -> Result<bool> {
    let rules = find(node, owner, parts, addresses)?;
    if rules.is_empty() {
        return Ok(false);
    }
    let mut batch = Batch::default();
    for Found { table, rule } in &rules {
        batch.delete_rule(*table, &rule.chain, rule.handle);
    }
    let has_spoof_check = rules
        .iter()
        .any(|found| found.table.family == SPOOF_TABLE.family);
    if has_spoof_check {
        let spoof = SpoofNames::of(owner);
        for chain in [spoof.port_chain, spoof.mac_chain] {
            if node.nft()?.has_chain(SPOOF_TABLE, &chain)? {
                batch.delete_chain(SPOOF_TABLE, &chain);
            }
        }
    }
    node.nft()?.commit(&batch)?;
    Ok(true)
}

/// Whether the reference, on either of its backends, has made the rules that `wanted` lists.
pub fn has_rules_of(node: &Node, wanted: &Record) -> Result<bool> {
    let addresses = wanted.ips();
    let rules = find(node, &wanted.owner, wanted.parts(), &addresses)?;
    // The reference checks MACs in nftables, whatever its backend.
    if wanted.spoof_guard.is_some() && count_in(&rules, SPOOF_CHAIN) == 0 {
        return Ok(false);
    }
    let has_masquerade =
        wanted.masquerade.is_none() || count_in(&rules, MASQUERADE_CHAIN) >= addresses.len();
    let has_ports = match &wanted.ports {
        Some(ports) => {
            // The reference ignores source ranges. A rollback keeps them, with a second rule.
            let rules_per_port = if ports.source_ranges.is_some() { 2 } else { 1 };
            count_in(&rules, HOST_PORTS) >= rules_per_port * ports.published().count()
        }
        None => true,
    };
    // The reference never opens the firewall in nftables.
    if has_masquerade && has_ports && wanted.firewall.is_none() {
        return Ok(true);
    }

    let mut in_iptables = wanted.clone();
    iptables::assign(&mut in_iptables, Parts::ALL);
    if iptables::assigned_parts(&in_iptables) == Parts::NONE {
        return Ok(false);
    }
    Ok(iptables::missing(node, &in_iptables)?.is_none())
}

/// Counts the rules in chains whose names end with `ending`.
fn count_in(rules: &[Found], ending: &str) -> usize {
    let chains = rules.iter().map(|found| &found.rule.chain);
    chains.filter(|chain| chain.ends_with(ending)).count()
}
