//! Plugins that choose a pod's addresses. An interface plugin calls them.

pub mod dhcp;
pub mod host_local;
pub mod static_addresses;
