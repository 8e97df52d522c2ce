//! The list of checks, and running them all.

use std::collections::HashSet;

use cleat_cni::Result;

use super::finding::Findings;
use super::{
    backend, bridges, debris, dhcp, flows, host_ports, kube_proxy, leases, lists, overlaps,
    overlay, packet_size, plugins, pods, services, spelling, tables, uplink,
};
use crate::survey::Survey;

/// A check adds to the findings. What it added before an error still counts.
type Check = for<'a> fn(&'a Survey, &mut Findings<'a>) -> Result<()>;

/// Every check with its subject, in the order in which an operator should mend the faults.
const CHECKS: [(&str, Check); 18] = [
    ("the lists", lists::check),
    ("the plugins", plugins::check),
    ("the keys", spelling::check),
    ("the routes", overlaps::check),
    ("the dead pods", debris::check),
    ("the lease stores", leases::check),
    ("the DHCP leases", dhcp::check),
    ("the running pods", pods::check),
    ("the bridges' addresses", bridges::check),
    ("the firewall backend", backend::check),
    ("the node's default routes", uplink::check),
    ("the node's firewall", flows::check),
    ("the node's firewall", overlay::check),
    ("the host ports", host_ports::check),
    ("kube-proxy's rules", kube_proxy::check),
    ("the way to service addresses", services::check),
    ("the pods' MTUs", packet_size::check),
    ("the kernel's tables", tables::check),
];

/// Runs every check, and returns the problems followed by the notes.
/// If a check fails, the survey notes its subject as unseen.
pub fn examine(survey: &Survey) -> Findings<'_> {
    let mut findings = Vec::new();
    for (subject, check) in CHECKS {
        let outcome = check(survey, &mut findings);
        survey.look(subject, outcome);
    }
    // Networks that share a bridge or a plugin directory report the same faults.
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert((finding.what.clone(), finding.evidence.clone())));
    findings.sort_by_key(|finding| finding.severity);
    findings
}
