//! The node's iptables, legacy or nft: one `iptables-save` to read a table, one `iptables-restore` to change it.

mod edit;
mod flavour;
mod listings;
mod programs;
mod stamp;
mod syntax;

pub use edit::Edit;
pub use flavour::{Flavour, flavours_dropping_forwarded, flavours_naming, flavours_with_chain};
pub use listings::Listings;
pub use programs::Iptables;
pub use syntax::quote;
