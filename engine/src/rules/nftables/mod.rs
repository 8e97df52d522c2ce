//! The default backend: our own nftables tables, written over netlink.
//!
//! No rule names a pod. A pod is a few elements of sets, and the rules follow from which sets
//! exist. An ordinary call adds or deletes its own elements. Anything else, such as a first use, a
//! flushed table or a key in dispute, goes to `converge`, which makes the tables agree with all
//! the records in one transaction.

mod adding;
mod backend;
mod checking;
pub(super) mod conditional;
mod converge;
mod elements;
mod guard;
mod layout;
mod orphans;
mod removing;
mod sets;
mod tables;

pub(super) use backend::NftablesBackend;
pub(super) use converge::converge;
pub(super) use guard::guards;
pub use orphans::orphans;
pub use removing::remove_tables;
pub(super) use removing::remove_tagged;
pub use tables::is_damaged;
