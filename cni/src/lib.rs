//! The CNI protocol: requests, versions, results, errors and delegation.
//! Nothing here speaks netlink.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod args;
mod call;
mod cidr;
mod compat;
mod environment;
mod error;
pub mod exec;
pub mod json;
mod mac;
mod names;
mod result;
mod serde_text;
pub mod text;
mod verb;
mod version;

pub use args::Args;
pub use call::Call;
pub use cidr::{Cidr, address_number, numbered_address};
pub use environment::Environment;
pub use error::{Code, Error, Errors, IoContext, Result};
pub use mac::Mac;
pub use names::{Attachment, ContainerId, IfName, NetworkName};
pub use result::{Dns, Interface, IpConfig, Outcome, Route};
pub use verb::Verb;
pub use version::Version;
