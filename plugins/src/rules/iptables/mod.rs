//! The iptables backend: the reference's chains, written with one `iptables-restore` for each family.

pub(super) mod lines;

use std::collections::HashSet;
use std::net::IpAddr;

use cleat_cni::{Attachment, Code, Error, Result};
use cleat_net::Family;
use cleat_net::iptables::{self, Edit, Flavour, Iptables};

use lines::{Lines, uncommented};

use super::Parts;
use crate::Node;
use crate::attachment::Record;
use crate::node::Mark;

const TABLES: [&str; 3] = ["nat", "mangle", "filter"];

pub fn is_installed() -> bool {
    Iptables::find(Family::V4, None).is_some()
}

pub fn program(family: Family, flavour: Option<Flavour>) -> Result<Iptables> {
    let name = family.pick("iptables", "ip6tables");
    let problem = || {
        format!(
            "{name}-save and {name}-restore are needed for this network's rules, and are not on PATH; install iptables"
        )
    };
    Iptables::find(family, flavour).ok_or_else(|| Error::new(Code::IO, problem()))
}

fn write(edit: &mut Edit, lines: &Lines) {
    lines
        .chains
        .iter()
        .chain(&lines.own_chains)
        .for_each(|chain| edit.ensure_chain(chain));
    lines
        .lines
        .iter()
        .for_each(|line| edit.ensure(&line.rule, line.first));
}

/// A table's rules, for comparing. Versions of the reference differ in their comments.
struct Present<'a>(&'a Edit, HashSet<String>);

impl<'a> Present<'a> {
    fn of(edit: &'a Edit) -> Present<'a> {
        Present(edit, edit.saved().map(uncommented).collect())
    }

    fn lacks(&self, lines: &Lines) -> Option<String> {
        let mut checked = lines
            .lines
            .iter()
            .filter(|line| line.checked && !self.0.is_blind_to(&line.rule));
        let rule = checked.find(|line| !self.1.contains(&uncommented(&line.rule)));
        let unreached = || {
            lines
                .own_chains
                .iter()
                .find(|chain| self.0.jumps_to(chain).is_empty())
        };
        rule.map(|line| format!("the iptables rule `{}`", uncommented(&line.rule)))
            .or_else(|| Some(format!("the jump to the iptables chain {}", unreached()?)))
    }
}

/// Writes the rules of `fresh` anew, and those of other live pods where some have been lost.
fn sync(node: &Node, fresh: Option<&Record>, living: &[Record]) -> Result<()> {
    for family in Family::BOTH {
        let has_lines =
            |table: &&str, record: &Record| !Lines::of(table, family, record).lines.is_empty();
        let tables = TABLES.into_iter().filter(|table| {
            fresh.map_or_else(
                || living.iter().any(|it| has_lines(table, it)),
                |it| has_lines(table, it),
            )
        });
        let mut edits = Vec::new();
        for table in tables {
            let mut edit = program(family, None)?.read(table)?;
            let present = Present::of(&edit);
            let others = living
                .iter()
                .filter(|record| fresh.is_none_or(|fresh| fresh.owner != record.owner));
            let lost: Vec<&Record> = others
                .filter(|record| present.lacks(&Lines::of(table, family, record)).is_some())
                .collect();
            if !lost.is_empty() {
                node.repaired(format!(
                    "restored the iptables {table} rules of {} pods, which another tool had removed",
                    lost.len()
                ));
            }
            rewrite(
                &mut edit,
                table,
                family,
                lost.into_iter().chain(fresh),
                living,
            );
            if table == "mangle" {
                edit.ensure(lines::GUARD, true);
            }
            edits.push(edit);
        }
        if !edits.is_empty() {
            program(family, None)?.apply(&edits)?;
        }
    }
    Ok(())
}

/// Replaces the records' own chains. A chain is named after network and container, so it also holds the
/// rules of that container's other interfaces on the network, which are among `living`.
fn rewrite<'a>(
    edit: &mut Edit,
    table: &str,
    family: Family,
    records: impl Iterator<Item = &'a Record>,
    living: &[Record],
) {
    let mut emptied = HashSet::new();
    for record in records {
        let lines = Lines::of(table, family, record);
        for chain in lines
            .own_chains
            .iter()
            .filter(|chain| emptied.insert((*chain).clone()))
        {
            if edit.empty_chain(chain) {
                let sharing = living
                    .iter()
                    .filter(|other| other.owner != record.owner)
                    .map(|other| Lines::of(table, family, other));
                sharing
                    .filter(|other| other.own_chains.contains(chain))
                    .for_each(|other| write(edit, &other));
            }
        }
        write(edit, &lines);
    }
}

pub(super) fn add(node: &Node, record: &Record) -> Result<()> {
    if record.iptables_parts() == Parts::default() {
        return Ok(());
    }
    if record.iptables_parts().ports {
        node.hints()?.set(Mark::IptablesPortsUsed, 1)?;
    }
    sync(node, Some(record), &super::living(node)?)
}

/// Brings back lost rules on a node whose host ports are in iptables. Any other node runs nothing.
pub fn restore_if_used(node: &Node) -> Result<()> {
    if node.directory()?.exists() && node.hints()?.get(Mark::IptablesPortsUsed)? != 0 {
        let _lock = node.lock_rules()?;
        restore(node)?;
    }
    Ok(())
}

/// Brings back the rules that live pods have lost. The caller holds the rules lock.
pub fn restore(node: &Node) -> Result<()> {
    sync(node, None, &super::living(node)?)
}

/// Removes the owner's rules, whether we or the reference wrote them, from whichever of the kernel's stores
/// has them. Returns whether there were any.
pub(super) fn remove(
    node: &Node,
    owner: &Attachment,
    parts: Parts,
    addresses: &[IpAddr],
) -> Result<bool> {
    let chains = [
        (parts.wire, lines::masquerade_chain(owner)),
        (parts.ports, lines::ports_chain(owner)),
    ];
    let mut found = false;
    for family in Family::BOTH {
        let mut nat = Vec::new();
        for (_, chain) in chains.iter().filter(|(wanted, _)| *wanted) {
            nat.extend(
                iptables::flavours_with_chain(node.nft()?, family, "nat", chain)?
                    .into_iter()
                    .map(|flavour| (flavour, chain)),
            );
        }
        let accepted: Vec<IpAddr> = addresses
            .iter()
            .copied()
            .filter(|ip| parts.firewall && Family::of(*ip) == family)
            .collect();
        let filter = match &accepted[..] {
            [] => Vec::new(),
            accepted => {
                iptables::flavours_naming(node.nft()?, family, "filter", lines::FORWARD, accepted)?
            }
        };
        for flavour in [Flavour::Nft, Flavour::Legacy] {
            let (program, mut edits) = (|| program(family, Some(flavour)), Vec::new());
            let chains: Vec<&String> = nat
                .iter()
                .filter(|(holder, _)| *holder == flavour)
                .map(|(_, chain)| *chain)
                .collect();
            if !chains.is_empty() {
                edits.push(without_chains(
                    node,
                    program()?.read("nat")?,
                    family,
                    owner,
                    &chains,
                )?);
            }
            if filter.contains(&flavour) {
                let mut edit = program()?.read("filter")?;
                accepted
                    .iter()
                    .flat_map(|ip| lines::accepting(*ip))
                    .for_each(|rule| edit.delete(&rule));
                edits.push(edit);
            }
            if !edits.is_empty() {
                found |= program()?.apply(&edits)?;
            }
        }
    }
    Ok(found)
}

fn without_chains(
    node: &Node,
    mut edit: Edit,
    family: Family,
    owner: &Attachment,
    chains: &[&String],
) -> Result<Edit> {
    let siblings: Vec<Lines> = Record::siblings(node, owner)?
        .iter()
        .map(|sibling| Lines::of("nat", family, sibling))
        .collect();
    for chain in chains {
        let sharing: Vec<&Lines> = siblings
            .iter()
            .filter(|lines| lines.own_chains.contains(chain))
            .collect();
        if sharing.is_empty() {
            edit.delete_chain(chain);
        } else {
            edit.empty_chain(chain);
            sharing
                .into_iter()
                .for_each(|lines| write(&mut edit, lines));
        }
    }
    Ok(edit)
}

/// Names one of the record's rules that iptables lacks.
pub(super) fn missing(node: &Node, record: &Record) -> Result<Option<String>> {
    for (family, table) in Family::BOTH
        .into_iter()
        .flat_map(|family| TABLES.map(|table| (family, table)))
    {
        let lines = Lines::of(table, family, record);
        let Some(chain) = lines.own_chains.first().or(lines.chains.first()) else {
            continue;
        };
        let mut absent = Some(format!("the iptables chain {chain}"));
        for flavour in iptables::flavours_with_chain(node.nft()?, family, table, chain)? {
            absent = absent
                .and(Present::of(&program(family, Some(flavour))?.read(table)?).lacks(&lines));
        }
        if absent.is_some() {
            return Ok(absent);
        }
    }
    Ok(None)
}

/// Removes the rules that the reference would never remove, of the pods with these addresses.
pub fn remove_additions(addresses: &[IpAddr]) -> Result<()> {
    for (family, program) in Family::BOTH
        .into_iter()
        .filter_map(|family| Some((family, Iptables::find(family, None)?)))
    {
        let ours: Vec<IpAddr> = addresses
            .iter()
            .copied()
            .filter(|ip| Family::of(*ip) == family)
            .collect();
        if family == Family::V4 || !ours.is_empty() {
            let (mut filter, mut mangle) = (program.read("filter")?, program.read("mangle")?);
            ours.into_iter()
                .map(lines::accepting)
                .for_each(|[_, _, published]| filter.delete(&published));
            mangle.delete(lines::GUARD);
            program.apply(&[filter, mangle])?;
        }
    }
    Ok(())
}

/// Refuses a chain name, given at the config's `key`, that iptables would not take as one.
pub fn check_chain_name(key: &str, name: &str) -> Result<()> {
    let plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
    if !plain || name.len() > 28 || name.starts_with('-') {
        return Err(Error::config(
            key,
            format!(
                "{} is no chain name; use up to 28 letters, digits, '_' and '-'",
                cleat_cni::text::quoted(name)
            ),
        ));
    }
    Ok(())
}
