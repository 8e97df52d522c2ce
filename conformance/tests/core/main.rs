//! The protocol, the main plugins and the delivery of Cleat, seen from outside.

mod bridge;
mod check;
mod command;
mod comparison;
mod delegation;
mod fast_path;
mod host_local;
mod install;
mod lifecycle;
mod loopback;
mod portmap;
mod protocol;
mod sctp;
mod versions;
