//! The life of an attachment: its ADD, its CHECK, the proof of its death and its teardown.
//!
//! **This crate is internal.** It serves `cleat-plugins` and the `cleat` command, and any release
//! may change its items. It knows no plugin by name: what differs between interface plugins comes
//! in through [`driver::Driver`].
//!
//! "The reference" is containernetworking/plugins, whose place Cleat takes under running pods.
//! docs/architecture.md has a glossary of the other words.
//!
//! Each module imports only those that come before it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`node`] | The node as one call sees it: sockets, locks, the boot, settings and the log |
//! | [`record`] | What an attachment consists of, and its names |
//! | [`liveness`] | Whether a pod is alive, dead or unknown, with the reason |
//! | [`rules`] | A record's firewall rules, in nftables, iptables and firewalld |
//! | [`recovery`] | Rebuilding lost records and hints from the kernel |
//! | [`claims`] | Making the kernel refuse a duplicate address |
//! | [`plan`] | What an interface plugin's config asks for, beyond the device |
//! | [`difference`] | One way in which the node is not as an ADD left it |
//! | [`driver`] | What an interface plugin implements |
//! | [`plugin`] | A row of the table of plugins, and calling one |
//! | [`teardown`] | The one teardown; reclaiming; GC |
//! | [`health`] | The one comparison of an attachment with the node, and the one repair |
//! | [`attach`] | The ADD that plugins share: IPAM, addresses, routes and undoing |
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

pub mod attach;
pub mod claims;
#[doc(hidden)]
pub mod compat;
pub mod difference;
pub mod driver;
pub mod health;
pub mod liveness;
pub mod node;
pub mod plan;
pub mod plugin;
pub mod record;
pub mod recovery;
pub mod rules;
pub mod teardown;

pub use node::Node;
