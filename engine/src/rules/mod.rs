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
//! | [`bridged_traffic`] | Whether the node's firewall would stop a bridge's own traffic |
//! | [`localnet`] | Host ports on 127.0.0.1, with the node's loopback kept private |
//! | [`mod@reference`] | The rules that the reference made, or will look for after a rollback |
//! | [`flows`] | Tracked flows that outlive their rules |
//! | [`shared_addresses`] | Leaving what names only an address to another pod that has it |
//! | [`port_counts`] | Knowing that a host port is free without reading every record |

mod adding;
mod all_backends;
mod backend;
pub mod bridged_traffic;
mod bypass;
mod checking;
pub mod choice;
pub mod firewalld;
pub mod flows;
mod guarded_links;
mod host_port;
pub mod iptables;
mod living;
pub mod localnet;
mod nft_script;
pub mod nftables;
pub mod port_counts;
mod read_ports;
pub mod reference;
mod removing;
mod restoring;
pub mod shared_addresses;
mod special_ranges;

pub use adding::{Added, Contested, Fallback, add};
pub use checking::{check, missing};
pub use living::{holder_of, holds_any, is_attached};
pub use reference::without_shared_names;
pub use removing::{remove, remove_inherited_ports, remove_unrecorded};
pub use restoring::{may_be_present, rebuild_hints, restore_all, restore_if_flushed};
