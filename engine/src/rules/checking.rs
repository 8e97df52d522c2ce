//! Finding out whether an attachment's rules are in place.

use cleat_cni::{Error, Result};

use super::all_backends::BACKENDS;
use super::reference;
use crate::node::Node;
use crate::record::{Parts, Record};

/// Fails if a rule of `wanted` is missing.
pub fn check(node: &Node, wanted: &Record) -> Result<()> {
    match missing(node, wanted)? {
        Some(rule) => Err(Error::mismatch(format!(
            "{rule} is missing from the firewall"
        ))),
        None => Ok(()),
    }
}

/// Names a rule of `wanted` that neither we nor the reference have in place. `None` means that all
/// are there.
pub fn missing(node: &Node, wanted: &Record) -> Result<Option<String>> {
    for part in [Parts::INTERFACE, Parts::PORTS, Parts::FIREWALL] {
        let wanted = wanted.with_only(part);
        if let Some(rule) = missing_from_a_backend(node, &wanted)?
            && !was_made_by_the_reference(node, &wanted, part)?
        {
            return Ok(Some(rule));
        }
    }
    Ok(None)
}

fn missing_from_a_backend(node: &Node, wanted: &Record) -> Result<Option<String>> {
    for backend in BACKENDS {
        if let Some(rule) = backend.missing(node, wanted)? {
            return Ok(Some(rule));
        }
    }
    Ok(None)
}

/// The reference's rules count only for a part that we have not recorded as ours.
fn was_made_by_the_reference(node: &Node, wanted: &Record, part: Parts) -> Result<bool> {
    if let Some(saved) = Record::load(node, &wanted.tag())?
        && saved.with_only(part).has_rules()
    {
        return Ok(false);
    }
    reference::has_rules_of(node, wanted)
}
