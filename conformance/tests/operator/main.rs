//! The commands with which an operator sees, diagnoses and repairs a node.

mod bundle;
mod discovery;
mod firewalls;
mod flows;
mod gc;
mod host_ports;
mod lists;
mod live_pods;
mod log;
mod ls;
mod mending;
mod mishaps;
mod options;
mod probe;
mod restraint;
mod scene;
mod serve;
mod services;
mod state;
mod terminal;
mod trace;
mod unlisted;
mod uplink;
