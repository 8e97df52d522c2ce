//! The kernel's network: namespaces, links, addresses, routes, tc, nftables and conntrack, and the node's
//! own firewall tools. Nothing here knows CNI.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod attr;
mod compat;
pub mod conntrack;
mod error;
mod family;
pub mod firewalld;
pub mod iptables;
pub mod namespace;
mod netlink;
pub mod nft;
pub mod rtnl;
pub mod sysctl;
pub mod tool;
mod xtables;

pub use error::{Tolerate, errno};
pub use family::{Family, octets};
pub use namespace::Namespace;
pub use nix::errno::Errno;
pub use rtnl::Rtnl;

/// Runs every parser of kernel replies over `bytes`, and returns how many accepted something. For fuzzing.
#[doc(hidden)]
pub fn parse_replies(bytes: &[u8]) -> usize {
    let accepted = |payload: &[u8]| {
        [
            rtnl::Link::parse(payload).is_some(),
            rtnl::Address::parse(payload).is_some(),
            rtnl::Route::parse(payload).is_some(),
            conntrack::Flow::parse(payload).is_some(),
            nft::ListedRule::parse(payload).is_some(),
            !nft::Element::parse_all(payload).is_empty(),
        ]
    };
    let framed = netlink::messages(bytes)
        .filter(|message| message.status().is_ok())
        .map(|message| message.payload);
    framed
        .chain([bytes])
        .flat_map(accepted)
        .filter(|accepted| *accepted)
        .count()
}
