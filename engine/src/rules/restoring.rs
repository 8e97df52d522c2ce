//! Bringing back rules that another tool has removed.

use cleat_cni::{Errors, Result};

use super::all_backends::BACKENDS;
use super::{living, nftables};
use crate::node::Node;

/// Brings back every live pod's rules if our nftables tables have been flushed. With intact tables
/// this is cheap.
pub fn restore_if_flushed(node: &Node) -> Result<()> {
    if nftables::is_damaged(node)? {
        let _lock = node.lock_rules()?;
        nftables::converge(node)?;
    }
    Ok(())
}

/// Makes every backend agree with the records of the live pods.
pub fn restore_all(node: &Node) -> Result<()> {
    let _lock = node.lock_rules()?;
    let living = living::records(node)?;
    let mut errors = Errors::default();
    for backend in BACKENDS {
        errors.note(backend.restore(node, &living));
    }
    errors.finish()
}
