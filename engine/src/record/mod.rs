//! What an attachment consists of, and its names.
//!
//! An attachment is a network, a container ID and an interface name. Its [`Tag`] is a digest of the
//! three, and names everything that it has on the node. Its [`Record`] lists those things.

mod calls;
mod contents;
mod device;
mod file;
mod firewall;
mod format;
mod last_owner;
pub mod names;
mod parts;
mod ports;
mod ranges;
mod route;
mod routing;
mod tag;

pub use calls::Calls;
pub use contents::Record;
pub use device::Device;
pub use firewall::{Firewall, Isolation, Opening};
pub use last_owner::{last_owner_of, not_taken_over};
pub use parts::Parts;
pub use ports::{Mapping, Ports, Protocol};
pub use ranges::Ranges;
pub use route::kernel_route;
pub use routing::{Routing, RoutingPart, SourceRule};
pub use tag::Tag;
