//! Comparing an attachment with the node, and repairing what has been lost.

mod interface;
pub mod lost_leases;
pub mod veth;

pub use interface::{LinkState, fail_on_any, interface_differences};
