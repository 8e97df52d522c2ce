//! Any program's nftables rules in full, as the kernel runs them.
//!
//! They are read over netlink. So they need no `nft` on the node, and none as new as their writer's.

mod chains;
mod expression;
mod parse;
mod sets;
mod uapi;

pub use chains::{BaseChain, Layer, Rule, TableName, base_chains, rules};
pub use expression::{Expression, FlowKey, Header, Mark, Meta, Side, Source, Use, Verdict};
pub use sets::{Member, find_member, key_lengths};
