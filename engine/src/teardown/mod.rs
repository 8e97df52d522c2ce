//! The one teardown, and the two callers that decide by themselves to run it: reclaiming and GC.

pub mod gc;
pub mod ifb;
pub mod in_pod;
pub mod reclaim;
pub mod reclaim_leases;
pub mod rollback;
pub mod routing;
mod running;
mod steps;
mod twins;
pub mod veth;

pub use steps::{Reason, Teardown};
