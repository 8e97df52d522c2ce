//! `cleat doctor --probe`: a throwaway pod, attached through a real list and tested with real packets.
//!
//! Its namespace is mounted nowhere. So even after SIGKILL it ends with this process, and what it held is
//! provably dead. Gentler signals are held back until its DEL has run.

mod datagram;
mod dns;
mod gateway;
mod host_port;
mod report;
mod signals;
mod steps;

pub use report::{Report, Verdict};
pub use steps::Probe;
