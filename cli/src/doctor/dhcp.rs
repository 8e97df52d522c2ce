//! DHCP leases that nobody renews, or that have ended under a running pod.

use cleat_cni::Result;
use cleat_plugins::ipam::dhcp::{Phase, Store, keeper};

use super::affected::names;
use super::finding::{Finding, Findings};
use crate::output::{counted, listed};
use crate::survey::{Entry, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let mut leased: Vec<&Entry> = survey.entries.iter().collect();
    leased.retain(|entry| entry.dhcp_phase().is_some());
    if leased.is_empty() {
        return Ok(());
    }
    let store = Store::of(&survey.node)?;
    let has_keeper = store.has_keeper()?;
    if !has_keeper {
        findings.push(Finding {
            check: "dhcp-keeper",
            what: format!("Nothing renews {}", counted(leased.len(), "DHCP lease")),
            evidence: format!("no keeper has the lock in {}", store.directory.display()),
            affected: format!("{}, once the lease ends", names(leased.iter().copied())),
            remedy: "cleat doctor --fix; and so that it stays, systemctl enable --now cleat-dhcp"
                .into(),
            ..Finding::repaired_by(|| keeper::start_if_needed(&survey.node))
        });
    }

    let in_phase = |phase| {
        let mut entries = leased.clone();
        entries.retain(|entry| entry.dhcp_phase() == Some(phase));
        entries
    };
    let overdue = in_phase(Phase::Rebinding);
    if has_keeper && !overdue.is_empty() {
        findings.push(Finding {
            check: "dhcp-overdue",
            what: format!(
                "No server has renewed {}",
                counted(overdue.len(), "DHCP lease")
            ),
            evidence: evidence(&overdue),
            affected: format!("{}, once the lease ends", names(overdue)),
            remedy: "see that the DHCP server runs, and that the pods' LAN leads to it".into(),
            ..Finding::default()
        });
    }
    let ended = in_phase(Phase::Ended);
    if !ended.is_empty() {
        findings.push(Finding {
            check: "dhcp-expired",
            what: format!(
                "The DHCP lease of {} has ended",
                counted(ended.len(), "running pod")
            ),
            evidence: evidence(&ended),
            affected: format!("{}, which lost the address", names(ended)),
            remedy: "have the DHCP server grant the same address again, or recreate the pod".into(),
            ..Finding::default()
        });
    }
    Ok(())
}

fn evidence(entries: &[&Entry]) -> String {
    let leases = entries.iter().filter_map(|entry| entry.dhcp.as_ref());
    listed(leases.map(|(lease, _)| format!("{} from {}", lease.ip, lease.server.ip)))
}
