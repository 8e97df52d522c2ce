//! The rules in the reference's own nftables tables: finding and removing them, and writing them
//! for a rollback. Its iptables rules are the same as ours, so the iptables backend handles those.

mod inherited;
mod names;
pub mod ports;
mod rollback;

pub(super) use inherited::{has_rules_of, remove};
pub use names::without_shared_names;
pub use rollback::{hand_over, restore};
