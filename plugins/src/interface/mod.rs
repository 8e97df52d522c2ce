//! Plugins that give a pod an interface. A list starts with one of them.

pub mod bridge;
pub mod dummy;
pub mod flannel;
pub mod host_device;
pub mod ipvlan;
pub mod loopback;
pub mod macvlan;
pub mod ptp;
pub mod tap;
pub mod vlan;
