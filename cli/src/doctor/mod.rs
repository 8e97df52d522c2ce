//! The doctor's checks. Each reads the survey and the kernel, and changes nothing until a repair
//! is run.

// The checks, one module for each subject. No check imports another.
mod backend;
mod bridges;
mod debris;
mod dhcp;
mod forwarding;
mod leases;
mod lists;
mod overlaps;
mod packet_size;
mod plugins;
mod pods;
mod services;
mod spelling;
mod tables;

// What the checks are built from.
mod affected;
mod capacity;
mod filter;
mod finding;
mod plugin_file;
mod reclaim;
mod typo;

mod examine;
mod fingerprint;

pub use examine::examine;
pub use finding::{Finding, Severity};
pub use fingerprint::fingerprint;
pub use reclaim::{dead_orphans, reclaim_dead, reclaim_orphans};
