//! The keeper, `dhcp daemon`: the one process that outlives a call.
//!
//! It works from the saved leases alone, so it can be killed at any moment. A node has one at a
//! time, by a lock.

mod flags;
mod renewal;
mod schedule;
mod service;
mod socket;
mod start;
mod watcher;

pub use flags::ForCalls;
pub use service::main;
pub use start::start_if_needed;
pub(super) use start::{flags_for_calls, start};
