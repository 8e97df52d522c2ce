//! The gateway addresses on the node's bridges: which are ours, who uses them, and which links
//! compete for a subnet. Routed pods share the node's routing table with bridged ones, so every
//! plugin that gives a pod a veth needs this.

pub mod addresses;
mod lan;
mod ledger;
mod ports;
pub mod rivals;

pub use lan::{Holder, Lan};
pub use ledger::Ledger;
pub use ports::{Port, is_in_use};
