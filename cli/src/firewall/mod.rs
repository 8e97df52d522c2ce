//! Follows an imagined packet through a namespace's iptables and nftables rules.
//!
//! Where a rule cannot be judged, or chance decides, the packet goes both ways. So one packet can have
//! several fates, and it is surely dropped only if all of them say so.

mod decision;
mod iptables;
mod nftables;
mod packet;
mod place;
mod ruleset;
mod tables;
mod walk;

pub use decision::{Applied, Decision, Effect, Fate, Passage};
pub use packet::{Discovery, Packet};
pub use place::{Hook, Level, Place};
pub use ruleset::{Rule, Syntax, Table};
pub use tables::Firewall;
