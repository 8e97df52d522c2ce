//! What the plugins share whose link has no end on the node.
//!
//! Such a link carries its attachment's tag and alias inside the pod, as a host link does on the
//! node. So it is found after it has been renamed or moved, and after its record is lost.

mod child;
mod link;
mod master;
mod plain;
pub mod rivals;

pub use child::{Child, ChildKeys};
pub use link::{Carrier, checked_mtu, configure, failure_to_create, mark, require_ipam};
pub use plain::{Plain, driver_of};
