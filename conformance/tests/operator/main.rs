//! The commands with which an operator sees, diagnoses and repairs a node.

mod discovery;
mod firewalls;
mod gc;
mod lists;
mod live_pods;
mod log;
mod ls;
mod mending;
mod options;
mod probe;
mod scene;
mod services;
mod state;
mod terminal;
mod unlisted;
