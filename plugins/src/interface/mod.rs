//! Plugins that give a pod an interface. A list starts with one of them.

pub mod bridge;
pub mod flannel;
pub mod loopback;
pub mod ptp;
