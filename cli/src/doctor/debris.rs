//! What dead pods have left, and reclaiming it.

use cleat_cni::{Errors, Result};
use cleat_plugins::attachment::life::Judge;
use cleat_plugins::attachment::{Tag, reclaim};
use cleat_plugins::portmap::inherited;
use cleat_plugins::rules::{self, native};
use cleat_plugins::{Node, flannel};

use super::{Finding, Findings};
use crate::output::{counted, listed};
use crate::survey::{Entry, Pool, Survey};

const EITHER: &str = "cleat gc (or cleat doctor --fix)";

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let (mut empty, mut leased, mut ruled) = (Vec::new(), Vec::new(), Vec::new());
    for (entry, proof) in survey
        .entries
        .iter()
        .filter_map(|entry| Some((entry, entry.reclaimable()?)))
    {
        match &entry.leases[..] {
            [only] if only.lease.holder.is_none() => {
                empty.push(only.lease.path.display().to_string())
            }
            [_, ..] if entry.life().is_dead() => {
                leased.push(evidence(entry, listed(entry.addresses()), proof))
            }
            _ if entry.ports().is_empty() => {
                ruled.push(evidence(entry, listed(entry.addresses()), proof))
            }
            _ => ruled.push(evidence(
                entry,
                format!("host port {}", listed(entry.ports())),
                proof,
            )),
        }
    }
    let kinds = [
        (
            "dead-lease",
            format!("The leases of {} remain", counted(leased.len(), "dead pod")),
            leased,
        ),
        (
            "empty-lease",
            format!("The store has {}", counted(empty.len(), "empty lease file")),
            empty,
        ),
        (
            "orphaned-rules",
            format!("The rules of {} remain", counted(ruled.len(), "dead pod")),
            ruled,
        ),
    ];
    findings.extend(
        kinds
            .into_iter()
            .filter(|(.., found)| !found.is_empty())
            .map(|(check, what, found)| Finding {
                check,
                what,
                evidence: listed(found),
                affected: "no running pod; what is held stays out of use until a call reclaims it"
                    .into(),
                remedy: EITHER.into(),
                ..Finding::repaired_by(|| reclaim_dead(survey))
            }),
    );
    let orphans = dead_orphans(&survey.node)?;
    if !orphans.is_empty() {
        findings.push(Finding {
            check: "orphaned-rules",
            what: format!(
                "The rules of {} remain, with no record",
                counted(orphans.len(), "dead pod")
            ),
            evidence: format!(
                "elements tagged {} in the nftables tables named cleat",
                listed(orphans)
            ),
            affected: "the next pod to get one of their addresses or host ports".into(),
            remedy: EITHER.into(),
            ..Finding::repaired_by(|| reclaim_orphans(&survey.node))
        });
    }
    Ok(())
}

fn evidence(entry: &Entry, held: String, proof: &str) -> String {
    format!("{held} of {} ({proof})", entry.name())
}

/// Tears down the survey's dead attachments. Each is judged again under its lock.
pub fn reclaim_dead(survey: &Survey) -> Result<()> {
    let (node, mut errors) = (&survey.node, Errors::default());
    for (record, _) in survey
        .entries
        .iter()
        .filter_map(|entry| entry.record.as_ref())
        .filter(|(_, life)| life.is_dead())
    {
        errors.note(reclaim::record(node, &record.tag()));
    }
    for pool in &survey.pools {
        // A node remembers one network's flannel files.
        let own = Node::for_command();
        errors.note(reclaim_leases(&own, pool));
        own.repairs()
            .into_iter()
            .for_each(|repair| node.repaired(repair));
    }
    for entry in survey
        .entries
        .iter()
        .filter(|entry| !entry.inherited.is_empty() && entry.reclaimable().is_some())
    {
        errors.note(inherited::remove_dead(node, &entry.container));
    }
    errors.finish()
}

fn reclaim_leases(node: &Node, pool: &Pool) -> Result<()> {
    pool.flannel
        .iter()
        .try_for_each(|call| flannel::saved_configs(node, call).map(drop))?;
    let leases = reclaim::locked_listing(node, &pool.directory)?;
    reclaim::leases(
        node,
        &Judge::new(node, &pool.network, pool.wired),
        &pool.directory,
        &leases,
        None,
    )
    .map(drop)
}

/// The dead attachments that have nftables elements and no record.
pub fn dead_orphans(node: &Node) -> Result<Vec<Tag>> {
    Ok(native::orphans(node)?
        .into_iter()
        .filter_map(|(tag, dead)| dead.then_some(tag))
        .collect())
}

pub fn reclaim_orphans(node: &Node) -> Result<()> {
    let orphans = dead_orphans(node)?;
    if !orphans.is_empty() {
        rules::restore_all(node)?;
        node.repaired(format!(
            "removed the orphaned rules tagged {}",
            listed(orphans)
        ));
    }
    Ok(())
}
