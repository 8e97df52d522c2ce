//! ADDs of other plugins that are running now.
//!
//! The reference's ptp takes its lease first, and makes the pod's interface afterwards. In between,
//! no namespace holds the address.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use cleat_cni::Result;
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::Witness;
use cleat_net::namespace;

/// Runtimes end a plugin long before this.
const LONGEST_ADD: Duration = Duration::from_secs(10 * 60);
/// How long an ADD is given whose process cannot be seen from here.
const USUAL_ADD: Duration = Duration::from_secs(3);

/// Whether the ADD that wrote the lease could still be running. A clock that was set back leaves
/// that open.
pub(super) fn is_recent(lease: &Lease) -> bool {
    lease.written.elapsed().unwrap_or_default() < LONGEST_ADD
}

/// How long it takes until a routed pod with this lease can be expected to show its address.
pub fn time_to_settle(lease: &Lease) -> Option<Duration> {
    if lease.witness != Witness::Missing || lease.holder.is_none() {
        return None;
    }
    USUAL_ADD.checked_sub(lease.written.elapsed().ok()?)
}

/// The containers for which some other process on this node runs an ADD.
pub(super) fn containers_being_added() -> Result<HashSet<String>> {
    let own = Path::new("/proc").join(std::process::id().to_string());
    let namespace_of = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    let own_namespace = namespace_of(&own);
    let mut containers = HashSet::new();
    for process in namespace::processes()? {
        if process == own || namespace_of(&process) != own_namespace {
            continue;
        }
        // A process that has ended has no environment.
        let environment = fs::read(process.join("environ")).unwrap_or_default();
        let environment = String::from_utf8_lossy(&environment);
        let variables: Vec<&str> = environment.split('\0').collect();
        if !variables.contains(&"CNI_COMMAND=ADD") {
            continue;
        }
        for variable in variables {
            if let Some(container) = variable.strip_prefix("CNI_CONTAINERID=") {
                containers.insert(container.to_string());
            }
        }
    }
    Ok(containers)
}
