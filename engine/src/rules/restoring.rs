//! Putting right what another tool has changed, and what the hints have lost.

use cleat_cni::{Errors, Result};

use super::all_backends::BACKENDS;
use super::nftables::Orphan;
use super::{guarded_links, living, nftables, port_counts};
use crate::node::{Backend, Hint, Node};
use crate::record::Record;

/// Makes our nftables tables those of the live pods, if another tool has changed the ruleset.
/// Otherwise this is cheap.
pub fn restore_if_flushed(node: &Node) -> Result<()> {
    if nftables::may_have_changed(node)? {
        let _lock = node.lock_rules()?;
        // The change may have been that of another call, which had the lock.
        if nftables::may_have_changed(node)? {
            nftables::converge(node)?;
        }
    }
    Ok(())
}

/// Whether the kernel may hold host ports of ours, or a link that needs the guard, on a node that has no state directory.
pub fn may_be_present(node: &Node) -> Result<bool> {
    if node.settings.backend == Some(Backend::Iptables) || nftables::has_ip_table(node)? {
        return Ok(true);
    }
    guarded_links::is_any_marked(node)
}

/// Sets the hints about rules from the records and the kernel. The caller holds the rules lock.
pub fn rebuild_hints(node: &Node) -> Result<()> {
    let hints = node.hints()?;
    let records = Record::all(node)?;
    nftables::rebuild_usage(node, &records)?;

    let mut held = Vec::new();
    let mut uses_iptables = node.settings.backend == Some(Backend::Iptables);
    for ports in records.iter().filter_map(|record| record.ports.as_ref()) {
        held.extend(&ports.mappings);
        uses_iptables |= ports.backend == Backend::Iptables;
    }
    for orphan in Orphan::living(node, &records)? {
        held.extend(orphan.mappings());
    }
    if uses_iptables {
        hints.set(Hint::IptablesPortsUsed, 1)?;
    }
    if guarded_links::is_any_marked(node)? {
        if uses_iptables {
            hints.set(Hint::IptablesGuardUsed, 1)?;
        } else {
            nftables::note_guard(node)?;
        }
    }
    port_counts::cover(hints, &held)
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
