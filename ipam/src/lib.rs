//! Address management for host-local and static: ranges, allocation, the lease store, and the evidence that
//! lets a lease be reclaimed. What the kernel knows comes in through closures.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod allocate;
pub mod config;
pub mod digest;
pub mod fixed;
pub mod lock;
mod range;
pub mod resolv;
pub mod store;
mod witness;

pub use allocate::{Blocked, choose, reserve};
pub use config::HostLocal;
pub use range::{Range, RangeConfig, RangeSet};
pub use witness::{Boot, Life, Origin, Trace, Witness};
