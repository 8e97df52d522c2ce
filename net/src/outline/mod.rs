//! The node's firewall in outline: what each rule does, without its conditions.
//!
//! It is read from the kernel, so it needs no program, and covers rules that iptables cannot print.

mod legacy;
mod nftables;
mod step;
mod table;

pub use step::{Action, Entrance, Step};
pub use table::Outline;
