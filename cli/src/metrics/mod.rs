//! The node in figures, in Prometheus's text format.

mod calls;
mod page;
mod series;

pub use page::{encode, registry_of};
pub use series::{Counter, Gauge};
