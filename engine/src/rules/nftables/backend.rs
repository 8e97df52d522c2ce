//! The nftables backend as a whole: a record's set elements, and then its conditional host ports.

use cleat_cni::{Errors, Result};

use super::converge::converge;
use super::{adding, checking, conditional, removing};
use crate::node::Node;
use crate::record::{Ports, Record};
use crate::rules::backend::{PortSharing, RuleBackend, Support};

pub struct NftablesBackend;

impl RuleBackend for NftablesBackend {
    fn add(&self, node: &Node, record: &Record, sharing: PortSharing) -> Result<Support> {
        let support = adding::add_elements(node, record, sharing)?;
        if support == Support::Supported {
            conditional::add(node, record)?;
        }
        Ok(support)
    }

    fn remove(&self, node: &Node, going: &Record, staying: &Record) -> Result<()> {
        let mut errors = Errors::default();
        errors.note(removing::remove_elements(node, going, staying));
        if going.ports.as_ref().is_some_and(Ports::is_conditional) {
            errors.note(conditional::remove(node, &going.tag()));
        }
        errors.finish()
    }

    fn missing(&self, node: &Node, record: &Record) -> Result<Option<String>> {
        match checking::missing_element(node, record)? {
            Some(rule) => Ok(Some(rule)),
            None => conditional::missing(node, record),
        }
    }

    /// Converging reads the records itself, afresh for each of its attempts.
    fn restore(&self, node: &Node, _living: &[Record]) -> Result<()> {
        converge(node)?;
        Ok(())
    }
}
