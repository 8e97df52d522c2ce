//! Whether a pod is alive, dead or unknown, with the reason.
//!
//! A duplicate address is worse than a leak, so a pod counts as dead only on proof. Doubt, and any
//! error, keep what it has. Paths, process IDs and clocks prove nothing, and a pod that can be seen
//! is alive whatever our files say.
//!
//! | To judge | Use |
//! |---|---|
//! | An attachment that has a record | [`of_record`] |
//! | A lease | [`LeaseJudge`] |
//! | A pod of the reference's, which left only its address | [`Census`] |
//! | A pod whose namespace may have been removed a moment ago | [`Suspect`] |

mod census;
mod elsewhere;
mod far_end;
mod holders;
pub mod in_flight;
pub mod inside;
mod leases;
pub mod nsid;
mod proof;
mod succession;
mod suspect;
mod witness;

pub use census::Census;
pub use cleat_ipam::Life;
pub use far_end::FarEnd;
pub use holders::{Holder, Holders};
pub use leases::{LeaseJudge, Unwitnessed};
pub use proof::{HostLink, of_namespace, of_record, of_tag};
pub use succession::{is_of_later_pod, is_outdated};
pub use suspect::{Suspect, is_namespace_of, path_leads_to_pod};
pub use witness::{Sighting, has_pod_name, is_for_our_host_link, is_for_pod_of, witness_for};
