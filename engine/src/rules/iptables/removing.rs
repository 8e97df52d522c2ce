//! Removing rules from iptables, whether we or the reference wrote them.

use std::net::IpAddr;

use cleat_cni::{Attachment, Result};
use cleat_net::Family;
use cleat_net::iptables::{Edit, Flavour, Iptables, flavours_naming, flavours_with_chain};
use cleat_net::nft::Nft;

use super::additions;
use super::chains::{self, FORWARD, INVALID, ISOLATION_2, Table};
use super::guard;
use super::lines::{AcceptRules, Lines};
use super::pod_chains;
use super::programs::Tables;
use crate::node::Node;
use crate::record::{Parts, Record, Tag, names};

/// What one flavour of iptables holds of an attachment's rules, in one family.
struct Held {
    flavour: Flavour,
    /// The attachment's own chains in the nat table.
    chains: Vec<String>,
    /// Addresses for which the filter table may have [`AcceptRules`], or those of `allowHostPorts`.
    accepted: Vec<IpAddr>,
    /// The mangle table may have rules for the attachment's invalid packets.
    drops_invalid: bool,
}

/// Removes the rules of the owner's `parts` from whichever flavour of iptables has them. Returns
/// whether there were any.
pub fn remove(node: &Node, owner: &Attachment, parts: Parts, addresses: &[IpAddr]) -> Result<bool> {
    let mut removed_any = false;
    for family in Family::BOTH {
        for held in locate(node, family, owner, parts, &in_family(addresses, family))? {
            removed_any |= remove_held(node, owner, family, &held)?;
        }
    }
    Ok(removed_any)
}

/// Whether the filter table may have an opening for one of the addresses. This runs no program.
pub fn may_have_opening(node: &Node, addresses: &[IpAddr]) -> Result<bool> {
    for family in Family::BOTH {
        if !flavours_opening(node, family, &in_family(addresses, family))?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The flavours whose filter table may let one of the addresses through.
fn flavours_opening(node: &Node, family: Family, addresses: &[IpAddr]) -> Result<Vec<Flavour>> {
    let mut holders = Vec::new();
    if addresses.is_empty() {
        return Ok(holders);
    }
    let filter = Table::Filter.name();
    for chain in [FORWARD, ISOLATION_2] {
        holders.extend(flavours_naming(
            node.nft()?,
            family,
            filter,
            chain,
            addresses,
        )?);
    }
    Ok(holders)
}

/// Asks the kernel which flavour holds what. This runs no program.
fn locate(
    node: &Node,
    family: Family,
    owner: &Attachment,
    parts: Parts,
    addresses: &[IpAddr],
) -> Result<[Held; 2]> {
    let mut by_flavour = [Flavour::Nft, Flavour::Legacy].map(|flavour| Held {
        flavour,
        chains: Vec::new(),
        accepted: Vec::new(),
        drops_invalid: false,
    });
    let masquerade_chain = chains::masquerade_chain(owner);
    let mut own_chains = Vec::new();
    if parts.interface {
        own_chains.push(masquerade_chain.clone());
    }
    if parts.ports {
        own_chains.push(chains::ports_chain(owner));
    }
    for chain in &own_chains {
        let holders = flavours_with_chain(node.nft()?, family, Table::Nat.name(), chain)?;
        for held in &mut by_flavour {
            if holders.contains(&held.flavour) {
                held.chains.push(chain.clone());
            }
        }
    }
    if parts.firewall {
        let holders = flavours_opening(node, family, addresses)?;
        for held in &mut by_flavour {
            if holders.contains(&held.flavour) {
                held.accepted = addresses.to_vec();
            }
        }
    }
    let is_masqueraded = |held: &Held| held.chains.contains(&masquerade_chain);
    let mangle = Table::Mangle.name();
    let holders = if by_flavour.iter().any(is_masqueraded) {
        flavours_with_chain(node.nft()?, family, mangle, INVALID)?
    } else if parts.interface && !addresses.is_empty() {
        // The nat table alone may have been flushed.
        flavours_naming(node.nft()?, family, mangle, INVALID, addresses)?
    } else {
        Vec::new()
    };
    for held in &mut by_flavour {
        held.drops_invalid = holders.contains(&held.flavour);
    }
    Ok(by_flavour)
}

/// Returns whether anything changed.
fn remove_held(node: &Node, owner: &Attachment, family: Family, held: &Held) -> Result<bool> {
    if held.chains.is_empty() && held.accepted.is_empty() && !held.drops_invalid {
        return Ok(false);
    }
    let tables = Tables::of(node, family, Some(held.flavour))?;
    let mut edits = Vec::new();
    if !held.chains.is_empty() {
        let mut nat = tables.read(Table::Nat.name())?;
        let siblings = Record::siblings(node, owner)?;
        let in_table = pod_chains::all(&nat);
        for chain in &held.chains {
            let rules = in_table.get(chain).map_or(&[][..], |found| &found.rules);
            let kept = addresses_of_unlisted_sharers(node, owner, family, chain, rules, &siblings)?;
            if kept.is_empty() {
                remove_chain(&mut nat, family, chain, &siblings);
                continue;
            }
            // No record says how to write the chain again, so only the owner's rules go.
            for (rule, ip) in rules {
                if !kept.contains(ip) && !siblings.iter().any(|other| other.ips().contains(ip)) {
                    nat.delete(rule);
                }
            }
        }
        edits.push(nat);
    }
    if !held.accepted.is_empty() {
        let mut filter = tables.read(Table::Filter.name())?;
        for ip in &held.accepted {
            let accept = AcceptRules::of(*ip);
            filter.delete(&accept.replies);
            filter.delete(&accept.outgoing);
            filter.delete(&accept.host_port_callers);
        }
        for (rule, ip) in additions::for_host_ports(&filter) {
            if held.accepted.contains(&ip) {
                filter.delete(&rule);
            }
        }
        edits.push(filter);
    }
    if held.drops_invalid {
        let mut mangle = tables.read(Table::Mangle.name())?;
        let own_tag = Tag::of(owner);
        for (rule, tag) in additions::for_invalid_packets(&mangle) {
            if tag == own_tag {
                mangle.delete(&rule);
            }
        }
        edits.push(mangle);
    }
    tables.apply(&edits)
}

/// The addresses among a chain's `rules` that belong to other live interfaces of the owner's
/// container, whose records do not list the chain.
fn addresses_of_unlisted_sharers(
    node: &Node,
    owner: &Attachment,
    family: Family,
    chain: &String,
    rules: &[(String, IpAddr)],
    siblings: &[Record],
) -> Result<Vec<IpAddr>> {
    let mut unlisted: Vec<IpAddr> = rules.iter().map(|(_, ip)| *ip).collect();
    for sibling in siblings {
        if Lines::of(Table::Nat, family, sibling)
            .own_chains
            .contains(chain)
        {
            let listed = sibling.ips();
            unlisted.retain(|ip| !listed.contains(ip));
        }
    }
    if let Some(link) = Tag::of(owner).host_link(node)? {
        let own = names::claimed_by(&link);
        unlisted.retain(|ip| !own.contains(ip));
    }
    let mut claimed = Vec::new();
    if !unlisted.is_empty() {
        for link in node.rtnl()?.links()? {
            if names::owner_of(&link).is_some_and(|other| other.container == owner.container) {
                claimed.extend(names::claimed_by(&link));
            }
        }
    }
    unlisted.retain(|ip| claimed.contains(ip));
    Ok(unlisted)
}

/// A chain that other attachments of the container share stays, with only their rules.
pub(super) fn remove_chain(nat: &mut Edit, family: Family, chain: &String, siblings: &[Record]) {
    let sharers: Vec<Lines> = siblings
        .iter()
        .map(|sibling| Lines::of(Table::Nat, family, sibling))
        .filter(|lines| lines.own_chains.contains(chain))
        .collect();
    if sharers.is_empty() {
        nat.delete_chain(chain);
        return;
    }
    nat.empty_chain(chain);
    for lines in sharers {
        lines.possible_in(nat).write_to(nat);
    }
}

/// Removes the rules that the reference would never remove: the loopback guard, the chain for
/// invalid packets, the rules of `allowHostPorts`, and the rule that accepts callers of host ports
/// for each of these pod addresses.
pub fn remove_additions(node: &Node, addresses: &[IpAddr]) -> Result<()> {
    for family in Family::BOTH {
        let Some(program) = Iptables::find(family, None) else {
            continue;
        };
        let addresses = in_family(addresses, family);
        // Only IPv4 has the guard.
        if family == Family::V6 && addresses.is_empty() && !has_invalid_chain(family)? {
            continue;
        }
        let mut filter = program.read(Table::Filter.name())?;
        let mut mangle = program.read(Table::Mangle.name())?;
        for ip in addresses {
            filter.delete(&AcceptRules::of(ip).host_port_callers);
        }
        for (rule, _) in additions::for_host_ports(&filter) {
            filter.delete(&rule);
        }
        mangle.delete_chain(INVALID);
        guard::delete_all_but(&mut mangle, &[]);
        let _shared_lock = node.share_rules_lock()?;
        program.apply(&[filter, mangle])?;
    }
    Ok(())
}

fn has_invalid_chain(family: Family) -> Result<bool> {
    let holders = flavours_with_chain(&Nft::open()?, family, Table::Mangle.name(), INVALID)?;
    Ok(!holders.is_empty())
}

fn in_family(addresses: &[IpAddr], family: Family) -> Vec<IpAddr> {
    let addresses = addresses.iter().copied();
    addresses.filter(|ip| Family::of(*ip) == family).collect()
}
