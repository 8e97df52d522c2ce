//! Address management for host-local and static: ranges, allocation, the lease store, and the
//! witnesses that let a lease be reclaimed. What the kernel knows comes in through closures.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod allocate;
mod boot;
mod compat;
pub mod config;
pub mod digest;
mod families;
pub mod files;
pub mod fixed;
pub mod leases;
mod life;
pub mod lock;
mod range;
mod range_set;
mod requested;
pub mod resolv;
pub mod witness;

pub use allocate::{Blocked, allocate, choose};
pub use boot::Boot;
#[doc(hidden)]
#[allow(deprecated)]
pub use compat::{Origin, Trace, Witness, reserve, store};
pub use config::HostLocal;
pub use life::Life;
pub use range::{Range, RangeConfig};
pub use range_set::RangeSet;
