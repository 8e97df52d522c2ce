//! What a user is given: the packages, `cargo install`, the demo and the examples.

mod build_script;
mod cargo_install;
mod demo;
mod examples;
mod main_job;
mod release;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
