//! The default backend: our own nftables tables, written over netlink.
//!
//! No rule names a pod. A pod is a few elements of sets, and the rules follow from which sets
//! exist. An ordinary call adds or deletes its own elements. Anything else, such as a first use, a
//! change by another tool or a key in dispute, goes to `converge`, which makes the tables agree with all
//! the records in one transaction.

mod adding;
mod backend;
mod checking;
pub(super) mod conditional;
mod converge;
mod elements;
mod generation;
mod guard;
mod layout;
mod orphans;
mod owners;
mod pods;
mod reading;
mod removing;
mod sets;
mod tables;

pub(super) use backend::NftablesBackend;
pub(super) use converge::converge;
pub(super) use generation::may_have_changed;
pub(super) use guard::guards;
pub use orphans::{Orphan, orphans};
pub use reading::isolation_of;
pub use removing::remove_tables;
pub(super) use removing::remove_tagged;
pub use tables::is_damaged;
pub(super) use tables::{has_had_guard, has_ip_table, note_guard, rebuild_usage};
