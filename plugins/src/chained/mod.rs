//! Plugins that add to an interface which an earlier plugin of the list has made.

pub mod bandwidth;
pub mod firewall;
pub mod portmap;
pub mod sbr;
pub mod tuning;
pub mod vrf;
