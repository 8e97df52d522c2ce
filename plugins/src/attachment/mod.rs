//! An attachment on the node: its names, its record, whether it lives, and how it is torn down.

pub mod chained;
pub mod claim;
mod foreign_link;
pub mod life;
pub mod reclaim;
mod record;
mod tag;
pub mod teardown;

pub use record::{Record, Wire};
pub use tag::{Tag, ifb_name};
