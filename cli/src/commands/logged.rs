//! Logging the commands that change the node.

use std::time::Instant;

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_engine::node::journal;

/// Runs work that changes the node, and logs it beside the plugins' calls.
pub fn logged(command: &str, node: &Node, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    let result = work();
    journal::record_command(node, command, &result, started.elapsed());
    result
}
