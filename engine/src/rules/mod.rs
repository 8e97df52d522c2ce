//! A record's firewall rules, in nftables, iptables and firewalld.
//!
//! The record says what the rules are, and which backend holds each. [`add`], [`remove`],
//! [`missing`] and [`restore_all`] go through the three backends in turn, and each backend acts on
//! its own share of the record.
//!
//! | Module | Job |
//! |---|---|
//! | [`nftables`] | The default backend: our own tables, written over netlink |
//! | [`iptables`] | The backend that writes the reference's chains |
//! | [`firewalld`] | The backend that makes a pod's addresses sources of a zone |
//! | [`choice`] | Whether a node needs iptables in place of nftables |
//! | [`mod@reference`] | The rules that the reference made, or will look for after a rollback |
//! | [`flows`] | Tracked flows that outlive their rules |
//! | [`port_counts`] | Knowing that a host port is free without reading every record |

mod adding;
mod all_backends;
mod backend;
mod checking;
pub mod choice;
pub mod firewalld;
pub mod flows;
pub mod iptables;
mod living;
mod nft_script;
pub mod nftables;
pub mod port_counts;
pub mod reference;
mod removing;
mod restoring;
mod special_ranges;

pub use adding::{Contested, Fallback, add};
pub use checking::{check, missing};
pub use reference::without_shared_names;
pub use removing::{remove, remove_inherited_ports, remove_unrecorded};
pub use restoring::{restore_all, restore_if_flushed};
