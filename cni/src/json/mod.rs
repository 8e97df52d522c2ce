//! JSON read as Go reads it: keys match in any letter case, and null means absent.

mod keys;
mod lenient;
mod syntax;

pub use keys::{get, get_nullable, keys_of, set};
pub use lenient::typed;
pub use syntax::{MAX_DEPTH, parse};
