//! Stores that are nearly full or cannot be written, and live pods whose leases are doubled or
//! lost.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_engine::attach::readiness;
use cleat_engine::health::lost_leases;
use cleat_engine::record::Record;
use cleat_ipam::{Life, RangeSet};

use super::affected::{names, new_pods};
use super::capacity::is_nearly_full;
use super::finding::{Finding, Findings};
use crate::output::listed;
use crate::survey::{Entry, Pool, Survey};

/// The most characters of a range set that a finding quotes.
const LONGEST_QUOTE: usize = 200;

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for (pool_index, pool) in survey.pools.iter().enumerate() {
        for set in &pool.sets {
            let usage = Usage::of(survey, pool_index, set);
            if is_nearly_full(usage.taken, set.capacity()) {
                findings.push(range_full(pool, set, &usage));
            }
        }
    }
    for entry in living(survey) {
        if let Some(finding) = several_leases(survey, entry) {
            findings.push(finding);
        }
    }
    check_shared_addresses(survey, findings);
    // Only root can write to a store, or take an attachment's lock.
    if nix::unistd::geteuid().is_root() {
        check_stores_writable(survey, findings);
        check_lost_leases(survey, findings)?;
    }
    Ok(())
}

/// The attachments that are not known to be dead.
fn living(survey: &Survey) -> impl Iterator<Item = &Entry> {
    let entries = survey.entries.iter();
    entries.filter(|entry| !entry.life().is_dead())
}

/// The leases in one range set. Those of dead pods do not count, because ADD reclaims them.
#[derive(Default)]
struct Usage {
    taken: u128,
    /// How many of the taken ones have a holder that may or may not be alive.
    doubtful: u128,
}

impl Usage {
    fn of(survey: &Survey, pool_index: usize, set: &RangeSet) -> Usage {
        let mut usage = Usage::default();
        for held in survey.entries.iter().flat_map(|entry| &entry.leases) {
            if held.pool != pool_index || set.range_of(held.lease.ip).is_none() {
                continue;
            }
            match held.life {
                Life::Alive => usage.taken += 1,
                Life::Unknown(_) => {
                    usage.taken += 1;
                    usage.doubtful += 1;
                }
                Life::Dead(_) => {}
            }
        }
        usage
    }
}

fn range_full(pool: &Pool, set: &RangeSet, usage: &Usage) -> Finding<'static> {
    let Usage { taken, doubtful } = *usage;
    let capacity = set.capacity();
    let state = if taken < capacity {
        "nearly full"
    } else {
        "full"
    };
    let mut remedy = String::new();
    if doubtful > 0 {
        remedy += "free the doubtful ones that `cleat gc` lists with `cleat release`, ";
    }
    remedy += "widen the range, or run fewer pods here; `cleat ls` shows the holders";
    Finding {
        check: "range-full",
        what: format!("The range of {} is {state}", pool.network),
        evidence: format!(
            "{taken} of {capacity} addresses in {set:.LONGEST_QUOTE$} are taken, \
             {doubtful} of them by doubtful holders"
        ),
        affected: "new pods, which get \"no IP addresses available\" once it is full".into(),
        remedy,
        ..Finding::default()
    }
}

/// Reports an attachment that has more than one lease in one range set.
fn several_leases(survey: &Survey, entry: &Entry) -> Option<Finding<'static>> {
    let pool = survey.pools.get(entry.leases.first()?.pool)?;
    let doubled = pool
        .sets
        .iter()
        .map(|set| leases_in_set(entry, set))
        .find(|leases| leases.len() > 1)?;
    let spare = match doubled.iter().find(|ip| !uses_address(entry, **ip)) {
        Some(ip) => ip.to_string(),
        None => "ADDRESS".into(),
    };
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

fn leases_in_set(entry: &Entry, set: &RangeSet) -> Vec<IpAddr> {
    let leased = entry.leases.iter().map(|held| held.lease.ip);
    leased.filter(|ip| set.range_of(*ip).is_some()).collect()
}

/// The record decides. Without one, an address is in use unless its lease is dead.
fn uses_address(entry: &Entry, ip: IpAddr) -> bool {
    if let Some((record, _)) = &entry.record {
        return record.addresses.iter().any(|address| address.ip() == ip);
    }
    let mut leases = entry.leases.iter();
    leases.any(|held| held.lease.ip == ip && !held.life.is_dead())
}

/// Where an address must be unique.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Node,
    /// One bridge or network that the node does not route. Another may have the same address.
    Segment(String),
    /// The link leads to no other pod, so every pod may have the same address.
    Pod(String),
}

fn scope_of(survey: &Survey, entry: &Entry) -> Scope {
    match entry.pod_link_kind() {
        Some("dummy" | "tun") => return Scope::Pod(entry.container.clone()),
        Some(_) => return Scope::Segment(entry.network.clone()),
        None => {}
    }
    let Some(network) = survey.network_named(&entry.network) else {
        return Scope::Node;
    };
    if network.is_routed() {
        return Scope::Node;
    }
    match network.gateway_link() {
        Some(link) => Scope::Segment(link.into()),
        None => Scope::Segment(entry.network.clone()),
    }
}

/// Reports each address that more than one live pod holds.
fn check_shared_addresses(survey: &Survey, findings: &mut Findings) {
    let mut holders_by_address: BTreeMap<(IpAddr, Scope), Vec<&Entry>> = BTreeMap::new();
    for entry in &survey.entries {
        if entry.life() != Life::Alive {
            continue;
        }
        let scope = scope_of(survey, entry);
        for ip in entry.addresses() {
            let holders = holders_by_address.entry((ip, scope.clone())).or_default();
            holders.push(entry);
        }
    }
    for ((ip, _), holders) in holders_by_address {
        if holders.len() > 1 {
            findings.push(several_holders(ip, &holders));
        }
    }
}

fn several_holders(ip: IpAddr, holders: &[&Entry]) -> Finding<'static> {
    let attachments = holders
        .iter()
        .map(|entry| format!("{} on {}", entry.name(), entry.network));
    Finding {
        check: "doubled-lease",
        what: format!("The address {ip} has more than one holder"),
        evidence: listed(attachments),
        affected: format!(
            "{}, whose traffic may reach each other",
            names(holders.iter().copied())
        ),
        remedy: "delete all but one of those pods".into(),
        ..Finding::default()
    }
}

fn check_stores_writable(survey: &Survey, findings: &mut Findings) {
    for network in survey.in_effect() {
        let Some(store) = &network.store else {
            continue;
        };
        if let Err(error) = readiness::check_writable(store) {
            findings.push(Finding {
                check: "store-unwritable",
                what: format!(
                    "The lease store of {} is full or read-only",
                    network.list.name
                ),
                evidence: error.message,
                affected: new_pods(network),
                remedy: "free some space there, or mount it writable".into(),
                ..Finding::default()
            });
        }
    }
}

/// Reports the pods that hold an address for which the store has no lease.
fn check_lost_leases<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for entry in living(survey) {
        let Some((record, _)) = &entry.record else {
            continue;
        };
        let has_our_link = entry.link.is_some() || record.has_pod_link();
        let seems_lost = has_our_link && entry.leases.len() < entry.addresses().len();
        if !seems_lost || !still_lacks_lease(survey, record)? {
            continue;
        }
        findings.push(Finding {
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
            ..Finding::repaired_by(|| lost_leases::restore(&survey.node, &record.tag()))
        });
    }
    Ok(())
}

/// Looks again under the lock, because the pod's ADD may have run after the stores were read.
fn still_lacks_lease(survey: &Survey, record: &Record) -> Result<bool> {
    let tag = record.tag();
    let _lock = tag.lock(&survey.node)?;
    let lost = lost_leases::find(&survey.node, &tag)?;
    Ok(lost.is_some())
}
