//! What plugins share when they attach a pod.
//!
//! An interface plugin hands its driver to [`add`], [`check`], [`del`], [`gc`] and [`status`]. A
//! chained plugin starts from [`chained::begin`].

pub(crate) mod add;
pub(crate) mod addresses;
pub mod allocation;
pub mod chained;
pub mod frontier;
pub mod gateway;
pub mod in_pod;
pub mod interface;
mod ipam;
pub mod mac;
pub mod readiness;
pub mod routing;
mod stand_ins;
mod unleased;
pub mod uplink;
pub(crate) mod verbs;
pub mod veth;

pub use crate::plan::Plan;
pub use add::add;
pub use interface::PodInterface;
pub use ipam::Ipam;
pub use verbs::{check, check_ipam, del, gc, status};
