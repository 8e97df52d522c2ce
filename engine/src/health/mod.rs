//! The one comparison of an attachment with the node, and the one repair.
//!
//! CHECK has a config and a result at hand, and calls [`differences`] and [`missing_rules`] with them. The
//! doctor, and an ADD that finds damage, start from a [`Subject`]: [`compare`] calls the same two for
//! it, and [`repair`] puts back what they find to be lost.

mod compare;
mod device;
mod interface;
pub mod lost_leases;
mod repair;
mod subject;
mod takeover;
pub mod veth;
mod wanted_rules;

pub use crate::plan::LinkState;
pub use compare::{Comparison, compare};
pub use device::{differences, fail_on_any};
pub use interface::interface_differences;
pub use repair::repair;
pub use subject::Subject;
pub use wanted_rules::{missing_rules, wanted_rules};
