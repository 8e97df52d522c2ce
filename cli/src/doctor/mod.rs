//! The doctor's checks. Each reads the survey and the kernel, and changes nothing until a repair
//! is run.

// The checks, one module for each subject. No check imports another.
mod backend;
mod bridges;
mod debris;
mod dhcp;
mod flows;
mod host_ports;
mod kube_proxy;
mod leases;
mod lists;
mod overlaps;
mod overlay;
mod packet_size;
mod plugins;
mod pods;
mod services;
mod spelling;
mod tables;
mod uplink;

// What the checks are built from.
mod affected;
mod capacity;
mod finding;
mod plugin_file;
mod reclaim;
mod surroundings;
mod typo;

mod examine;
mod fingerprint;
mod mending;

pub use examine::examine;
pub use finding::{Finding, Severity};
pub use fingerprint::fingerprint;
pub use mending::{Attempt, mend};
pub use reclaim::{dead_orphans, reclaim_dead, reclaim_orphans};
