//! Follows an imagined UDP packet through the node's own firewall.
//!
//! It says "dropped" only when it is sure. A rule that it cannot judge may accept the packet, but
//! is never taken to drop it.

mod firewall;
mod iptables;
mod nftables;
mod packet;
mod ruleset;
mod walk;

pub use firewall::{Block, Firewall};
pub use packet::Packet;
pub use ruleset::{Hook, Syntax};
