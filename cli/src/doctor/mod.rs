//! The doctor's checks. Each reads the survey and the kernel, and changes nothing until a repair is run.

mod bridges;
mod debris;
mod filter;
mod finding;
mod fingerprint;
mod forwarding;
mod leases;
mod lists;
mod overlaps;
mod packet_size;
mod plugins;
mod rules;
mod services;
mod spelling;
mod tables;

use cleat_cni::Result;

pub use debris::{dead_orphans, reclaim_dead, reclaim_orphans};
pub use finding::{Finding, Severity};
pub use fingerprint::fingerprint;

use crate::survey::Survey;

type Findings<'a> = Vec<Finding<'a>>;
/// A check adds to the findings. What it added before an error still counts.
type Check = for<'a> fn(&'a Survey, &mut Findings<'a>) -> Result<()>;

/// Each with what it looks at, in the order in which to mend things.
const CHECKS: [(&str, Check); 12] = [
    ("the lists", lists::check),
    ("the plugins", plugins::check),
    ("the keys", spelling::check),
    ("the routes", overlaps::check),
    ("the dead pods", debris::check),
    ("the lease stores", leases::check),
    ("the bridges' addresses", bridges::check),
    ("the pods' rules", rules::check),
    ("the node's firewall", forwarding::check),
    ("the way to service addresses", services::check),
    ("the pods' MTUs", packet_size::check),
    ("the kernel's tables", tables::check),
];

/// Problems first.
pub fn examine(survey: &Survey) -> Findings<'_> {
    let mut findings = Vec::new();
    for (subject, check) in CHECKS {
        survey.look(subject, check(survey, &mut findings));
    }
    // Networks that share a bridge or a plugin directory share its faults.
    let mut seen = std::collections::HashSet::new();
    findings.retain(|finding| seen.insert((finding.what.clone(), finding.evidence.clone())));
    findings.sort_by_key(|finding| finding.severity);
    findings
}
