//! The node as one call sees it: sockets, locks, the boot, settings and the log.

pub mod cache;
mod context;
mod directory;
mod hints;
pub mod journal;
mod locks;
mod pod;
pub mod settings;
pub mod tally;
pub mod this_build;

pub use context::Node;
pub use directory::{LOWEST_CHOSEN_NSID, STATE, is_out_of_space};
pub use hints::{Hint, Hints};
pub use locks::{Access, Lock};
pub use pod::Pod;
pub use settings::{Backend, Settings};
