//! iptables' rules, as `iptables-save` prints them.

mod conditions;
mod options;
mod saved;
mod targets;

pub(super) use saved::read;
