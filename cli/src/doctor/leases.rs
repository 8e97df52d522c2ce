//! Stores that are nearly full, and live pods whose leases are doubled or lost.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_ipam::{Life, RangeSet};
use cleat_plugins::attachment::Record;
use cleat_plugins::host_local;

use super::finding::{names, new_pods};
use super::tables::is_nearly_full;
use super::{Finding, Findings};
use crate::output::listed;
use crate::survey::{Entry, Pool, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for (index, pool) in survey.pools.iter().enumerate() {
        findings.extend(
            pool.sets
                .iter()
                .filter_map(|set| nearly_full(survey, pool, index, set)),
        );
    }
    let living = || {
        survey
            .entries
            .iter()
            .filter(|entry| !entry.life().is_dead())
    };
    findings.extend(living().filter_map(|entry| two_leases(survey, entry)));
    let mut holders: BTreeMap<(IpAddr, Option<String>), Vec<&Entry>> = BTreeMap::new();
    for entry in living().filter(|entry| entry.life() == Life::Alive) {
        // One address on two bridges that the node does not route is no conflict.
        let network = survey
            .networks
            .iter()
            .find(|network| *network.list.name == entry.network);
        let scope = network
            .filter(|it| !it.is_routed())
            .map(|it| it.gateway_link().unwrap_or(entry.network.clone()));
        entry
            .addresses()
            .into_iter()
            .for_each(|ip| holders.entry((ip, scope.clone())).or_default().push(entry));
    }
    findings.extend(
        holders
            .iter()
            .filter(|(_, all)| all.len() > 1)
            .map(|((ip, _), all)| two_holders(*ip, all)),
    );
    if !nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    for network in survey.in_effect() {
        findings.extend(
            network
                .store
                .iter()
                .filter_map(|store| host_local::check_writable(store).err())
                .map(|error| Finding {
                    check: "store-unwritable",
                    what: format!(
                        "The lease store of {} is full or read-only",
                        network.list.name
                    ),
                    evidence: error.message,
                    affected: new_pods(network),
                    remedy: "free some space there, or mount it writable".into(),
                    ..Finding::default()
                }),
        );
    }
    for entry in living()
        .filter(|entry| entry.leases.len() < entry.addresses().len() && entry.link.is_some())
    {
        let Some((record, _)) = &entry.record else {
            continue;
        };
        findings.extend(is_unleased(survey, record)?.then(|| Finding {
            check: "lost-lease",
            what: format!("The lease of {} is lost", entry.name()),
            evidence: format!(
                "it holds {}, and {} lacks a lease file for that",
                listed(entry.addresses()),
                entry.network
            ),
            affected: format!(
                "{}, whose CHECK fails; only Cleat knows that the address is taken",
                entry.name()
            ),
            ..Finding::repaired_by(|| host_local::restore_leases(&survey.node, &record.tag()))
        }));
    }
    Ok(())
}

/// Looks again, since the pod's ADD may have run after the stores were read.
fn is_unleased(survey: &Survey, record: &Record) -> Result<bool> {
    let _lock = survey.node.lock_attachment(&record.tag())?;
    Ok(host_local::lost_leases(&survey.node, &record.tag())?.is_some())
}

fn nearly_full(
    survey: &Survey,
    pool: &Pool,
    index: usize,
    set: &RangeSet,
) -> Option<Finding<'static>> {
    let in_set = survey.entries.iter().flat_map(|entry| &entry.leases);
    let lives: Vec<Life> = in_set
        .filter(|held| held.pool == index && set.range_of(held.lease.ip).is_some())
        .map(|held| held.life)
        .collect();
    let (used, capacity) = (
        lives.iter().filter(|life| !life.is_dead()).count() as u128,
        set.capacity(),
    );
    let doubtful = lives
        .iter()
        .filter(|life| matches!(life, Life::Unknown(_)))
        .count();
    let release = if doubtful > 0 {
        "free the doubtful ones that `cleat gc` lists with `cleat release`, "
    } else {
        ""
    };
    is_nearly_full(used, capacity).then(|| Finding {
        check: "range-full",
        what: format!(
            "The range of {} is {}full",
            pool.network,
            if used < capacity { "nearly " } else { "" }
        ),
        evidence: format!(
            "{used} of {capacity} addresses in {set:.200} are taken, {doubtful} of them by doubtful holders"
        ),
        affected: "new pods, which get \"no IP addresses available\" once it is full".into(),
        remedy: format!("{release}widen the range, or run fewer pods here; `cleat ls` shows the holders"),
        ..Finding::default()
    })
}

fn two_leases(survey: &Survey, entry: &Entry) -> Option<Finding<'static>> {
    let sets = survey.pools[entry.leases.first()?.pool].sets.iter();
    let leased = || entry.leases.iter().map(|held| held.lease.ip);
    let in_set = |set: &RangeSet| {
        leased()
            .filter(|ip| set.range_of(*ip).is_some())
            .collect::<Vec<_>>()
    };
    let doubled = sets.map(in_set).find(|leases| leases.len() > 1)?;
    let is_held = |ip: &&IpAddr| match &entry.record {
        Some((record, _)) => record.addresses.iter().any(|address| address.ip() == **ip),
        None => entry
            .leases
            .iter()
            .any(|held| held.lease.ip == **ip && !held.life.is_dead()),
    };
    let spare = doubled
        .iter()
        .find(|ip| !is_held(ip))
        .map_or("ADDRESS".into(), ToString::to_string);
    Some(Finding {
        check: "doubled-lease",
        what: format!(
            "One range of {} has leased {} more than one address",
            entry.network,
            entry.name()
        ),
        evidence: format!("the leases {} all name it", listed(&doubled)),
        affected: "no running pod; the spare address stays out of use until its DEL".into(),
        remedy: format!("free the one that it does not use: cleat release {spare}"),
        ..Finding::default()
    })
}

fn two_holders(ip: IpAddr, holders: &[&Entry]) -> Finding<'static> {
    Finding {
        check: "doubled-lease",
        what: format!("The address {ip} has more than one holder"),
        evidence: listed(
            holders
                .iter()
                .map(|entry| format!("{} on {}", entry.name(), entry.network)),
        ),
        affected: format!(
            "{}, whose traffic may reach each other",
            names(holders.iter().copied())
        ),
        remedy: "delete all but one of those pods".into(),
        ..Finding::default()
    }
}
