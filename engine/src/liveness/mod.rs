//! Whether a pod is alive, dead or unknown, with the reason.
//!
//! A duplicate address is worse than a leak, so a pod counts as dead only on proof. Doubt, and any
//! error, keep what it has. Paths, process IDs, inodes and clocks prove nothing.
//!
//! | To judge | Use |
//! |---|---|
//! | An attachment that has a record | [`of_record`] |
//! | A lease | [`LeaseJudge`] |
//! | A pod of the reference's, which left only its address | [`Census`] |
//! | A pod whose namespace may have been removed a moment ago | [`Suspect`] |

mod census;
mod far_end;
mod leases;
pub mod nsid;
mod proof;
mod suspect;

pub use census::Census;
pub use cleat_ipam::Life;
pub use far_end::FarEnd;
pub use leases::{LeaseJudge, Unwitnessed};
pub use proof::{HostLink, of_record, of_tag, was_written_here, witness_for};
pub use suspect::Suspect;
