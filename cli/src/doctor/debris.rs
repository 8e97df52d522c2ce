//! The leases and rules that dead pods have left.

use cleat_cni::Result;

use super::finding::{Finding, Findings};
use super::reclaim::{dead_orphans, reclaim_dead, reclaim_orphans};
use crate::output::{counted, listed};
use crate::survey::{Entry, Survey};

const REMEDY: &str = "cleat gc (or cleat doctor --fix)";

/// One piece of evidence for each dead attachment, sorted by what it has left.
#[derive(Default)]
struct Debris {
    leases: Vec<String>,
    empty_lease_files: Vec<String>,
    rules: Vec<String>,
}

impl Debris {
    fn add(&mut self, entry: &Entry, proof: &str) {
        if let [only] = entry.leases.as_slice()
            && only.lease.holder.is_none()
        {
            let file = only.lease.path.display().to_string();
            self.empty_lease_files.push(file);
            return;
        }
        let addresses = listed(entry.addresses());
        let ports = entry.ports();
        let owner = format!("{} ({proof})", entry.name());
        let has_lease = !entry.leases.is_empty() || entry.dhcp.is_some();
        if has_lease && entry.life().is_dead() {
            self.leases.push(format!("{addresses} of {owner}"));
        } else if ports.is_empty() {
            self.rules.push(format!("{addresses} of {owner}"));
        } else {
            let ports = listed(ports);
            self.rules.push(format!("host port {ports} of {owner}"));
        }
    }
}

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let mut debris = Debris::default();
    for entry in &survey.entries {
        if let Some(proof) = entry.reclaimable() {
            debris.add(entry, proof);
        }
    }
    if !debris.leases.is_empty() {
        let pods = counted(debris.leases.len(), "dead pod");
        findings.push(Finding {
            check: "dead-lease",
            what: format!("The leases of {pods} remain"),
            ..reclaimable(survey, &debris.leases)
        });
    }
    if !debris.empty_lease_files.is_empty() {
        let files = counted(debris.empty_lease_files.len(), "empty lease file");
        findings.push(Finding {
            check: "empty-lease",
            what: format!("The store has {files}"),
            ..reclaimable(survey, &debris.empty_lease_files)
        });
    }
    if !debris.rules.is_empty() {
        let pods = counted(debris.rules.len(), "dead pod");
        findings.push(Finding {
            check: "orphaned-rules",
            what: format!("The rules of {pods} remain"),
            ..reclaimable(survey, &debris.rules)
        });
    }
    check_orphans(survey, findings)
}

/// The fields that all findings about reclaimable attachments share.
fn reclaimable<'a>(survey: &'a Survey, evidence: &[String]) -> Finding<'a> {
    Finding {
        evidence: listed(evidence),
        affected: "no running pod; what is held stays out of use until a call reclaims it".into(),
        remedy: REMEDY.into(),
        ..Finding::repaired_by(|| reclaim_dead(survey))
    }
}

/// Reports the rules of dead pods that have no record.
fn check_orphans<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let orphans = dead_orphans(&survey.node)?;
    if orphans.is_empty() {
        return Ok(());
    }
    let pods = counted(orphans.len(), "dead pod");
    let tags = listed(orphans);
    findings.push(Finding {
        check: "orphaned-rules",
        what: format!("The rules of {pods} remain, with no record"),
        evidence: format!("elements tagged {tags} in the nftables tables named cleat"),
        affected: "the next pod to get one of their addresses or host ports".into(),
        remedy: REMEDY.into(),
        ..Finding::repaired_by(|| reclaim_orphans(&survey.node))
    });
    Ok(())
}
