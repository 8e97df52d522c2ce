//! `cleat serve`: looks at the node again and again, mends it, and tells Prometheus.
//!
//! Each look runs in a process of its own. So its memory goes back to the node, a look that hangs can
//! be ended, and the process that faces the network only hands out text.

mod backoff;
mod http;
pub mod look;
mod status;
mod watch;

pub use watch::{Mode, Settings, run};
