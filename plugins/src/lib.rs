//! The plugins, their table, and serving a call. What the plugins share lies in `cleat-engine`.
//!
//! "The reference" is containernetworking/plugins, whose place these plugins take.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

pub mod chained;
mod compat;
pub mod dispatch;
pub mod files;
pub mod interface;
pub mod ipam;

use cleat_engine::plugin::{self as row, Engine};

#[doc(hidden)]
#[allow(deprecated)]
pub use compat::{
    Node, PLUGINS, Plugin, attachment, bandwidth, bridge, delegate, firewall, flannel, host_local,
    journal, loopback, node, plugin, pod, portmap, ptp, rollback, rules, settings, static_ipam,
    suite, tuning, wire,
};

/// The release of the reference whose behaviour the plugins have. Nomad and nerdctl read it.
pub const REFERENCE_LEVEL: &str = "v1.9.1";

/// Every plugin. Dispatch, `cleat install`, restoring, reclaiming and the doctor follow from this.
pub static TABLE: &[&row::Plugin] = &[
    &chained::bandwidth::PLUGIN,
    &interface::bridge::PLUGIN,
    &ipam::dhcp::PLUGIN,
    &interface::dummy::PLUGIN,
    &chained::firewall::PLUGIN,
    &interface::flannel::PLUGIN,
    &interface::host_device::PLUGIN,
    &ipam::host_local::PLUGIN,
    &interface::ipvlan::PLUGIN,
    &interface::loopback::PLUGIN,
    &interface::macvlan::PLUGIN,
    &chained::portmap::PLUGIN,
    &interface::ptp::PLUGIN,
    &chained::sbr::PLUGIN,
    &ipam::static_addresses::PLUGIN,
    &interface::tap::PLUGIN,
    &chained::tuning::PLUGIN,
    &interface::vlan::PLUGIN,
    &chained::vrf::PLUGIN,
];

pub fn find(name: &str) -> Option<&'static row::Plugin> {
    TABLE.iter().copied().find(|plugin| plugin.name == name)
}

/// The plugin that this build is under a file name: the one that the name ends in.
pub fn for_file_name(name: &str) -> Option<&'static row::Plugin> {
    row::for_file_name(TABLE, name)
}

/// The engine for a node, with the drivers of all the plugins.
pub fn engine(node: &cleat_engine::Node) -> Engine<'_> {
    Engine {
        node,
        plugins: TABLE,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use cleat_cni::Verb;
    use cleat_engine::node::tally;

    #[test]
    fn each_plugin_has_tallies_of_its_own() {
        let plugins = super::TABLE.iter();
        let slots: HashSet<_> = plugins.map(|it| tally::slot(it.name, Verb::Add)).collect();
        assert_eq!(slots.len(), super::TABLE.len());
    }
}
