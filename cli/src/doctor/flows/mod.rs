//! Whether the node's routes and rules would carry each pod's traffic, both ways.
//!
//! Each kind of traffic is tried with a few sample packets. It is a fault only if all are stopped: a
//! rule that picks out some ports or hosts is the admin's choice.

mod check;
mod first_pod;
mod hindrance;
mod samples;
mod wording;

pub use check::check;
