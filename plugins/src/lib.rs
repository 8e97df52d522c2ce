//! The plugins, and what they share: the node, an attachment with its liveness and teardown, and its rules.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

pub mod attachment;
pub mod bandwidth;
pub mod bridge;
pub mod delegate;
pub mod dispatch;
pub mod firewall;
pub mod flannel;
pub mod host_local;
pub mod journal;
pub mod loopback;
pub mod node;
pub mod pod;
pub mod portmap;
pub mod ptp;
pub mod rollback;
pub mod rules;
pub mod settings;
pub mod static_ipam;
pub mod suite;
pub mod tuning;
pub mod wire;

use cleat_cni::{Call, Outcome, Result};

pub use node::Node;

/// The release of the reference whose behaviour the plugins have. Nomad and nerdctl read it.
pub const REFERENCE_LEVEL: &str = "v1.9.1";

pub struct Plugin {
    pub name: &'static str,
    /// Runtimes run it beside a list's first plugin, so it is put back when it is missing.
    pub restored: bool,
    /// The config keys that it reads, for finding misspelt ones. An IPAM's lie under `ipam`.
    pub keys: fn() -> Vec<&'static str>,
    pub add: fn(&Node, &Call) -> Result<Outcome>,
    pub del: fn(&Node, &Call) -> Result<()>,
    pub check: fn(&Node, &Call) -> Result<()>,
    pub gc: fn(&Node, &Call) -> Result<()>,
    pub status: fn(&Node, &Call) -> Result<()>,
}

pub static PLUGINS: [&Plugin; 10] = [
    &bandwidth::PLUGIN,
    &bridge::PLUGIN,
    &firewall::PLUGIN,
    &flannel::PLUGIN,
    &host_local::PLUGIN,
    &loopback::PLUGIN,
    &portmap::PLUGIN,
    &ptp::PLUGIN,
    &static_ipam::PLUGIN,
    &tuning::PLUGIN,
];

pub fn plugin(name: &str) -> Option<&'static Plugin> {
    PLUGINS.into_iter().find(|plugin| plugin.name == name)
}

/// The verb of a plugin that has nothing to do for it.
fn nothing(_: &Node, _: &Call) -> Result<()> {
    Ok(())
}
