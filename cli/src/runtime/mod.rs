//! A small runtime: runs a list's plugins as libcni does, and shares libcni's cache of results.

mod cache;
mod list;
mod target;
mod verbs;

pub use list::List;
pub use target::Target;
pub use verbs::Runtime;
