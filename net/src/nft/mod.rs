//! nftables over netlink: transactions, and reading back what is there.

mod batch;
mod connection;
mod datum;
mod element;
mod field;
mod listed_rule;
mod rule;
mod table;
pub(crate) mod uapi;
pub(crate) mod user_data;

pub use batch::{Batch, Hook};
pub use connection::Nft;
pub use datum::Datum;
pub use element::Element;
pub use field::Field;
pub use listed_rule::ListedRule;
pub use rule::Rule;
pub use table::{Table, TableFamily};
