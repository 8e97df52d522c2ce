//! The CNI protocol: requests, versions, results, errors and delegation. Nothing here speaks netlink.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod args;
mod call;
mod cidr;
mod compat;
mod error;
pub mod exec;
pub mod json;
mod names;
mod result;
pub mod text;
mod version;

pub use args::Args;
pub use call::{Call, Environment, Verb};
pub use cidr::{Cidr, address_number, numbered_address};
pub use error::{Code, Error, Errors, IoContext, Result};
pub use names::{Attachment, ContainerId, IfName, Mac, NetworkName};
pub use result::{Dns, Interface, IpConfig, Outcome, Route};
pub use version::Version;
