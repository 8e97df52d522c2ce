//! The kernel's network: namespaces, links, addresses, routes, tc, nftables and conntrack, and the node's
//! own firewall tools. Nothing here knows CNI.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod attr;
mod compat;
pub mod conntrack;
pub mod datagram;
mod error;
mod family;
pub mod firewalld;
mod fuzzing;
pub mod ipsec;
pub mod iptables;
pub mod listeners;
pub mod namespace;
pub mod namespace_search;
pub mod neighbour_probe;
mod netlink;
mod nfnetlink;
pub mod nft;
pub mod nft_listing;
pub mod outline;
pub mod packet_sockets;
pub mod round_robin;
pub mod rtnl;
pub mod sysctl;
pub mod tap;
pub mod tool;
pub mod userspace_driver;
mod xtables;

pub use error::{Tolerate, errno};
pub use family::{Family, ip_from, octets};
#[doc(hidden)]
pub use fuzzing::parse_replies;
pub use namespace::Namespace;
pub use nix::errno::Errno;
pub use rtnl::Rtnl;
