//! The iptables backend as a whole.

use cleat_cni::Result;

use super::assigned::assigned_parts;
use super::{checking, removing, writing};
use crate::node::Node;
use crate::record::Record;
use crate::rules::backend::{PortSharing, RuleBackend, Support};
use crate::rules::shared_addresses;

pub struct IptablesBackend;

impl RuleBackend for IptablesBackend {
    fn add(&self, node: &Node, record: &Record, _sharing: PortSharing) -> Result<Support> {
        writing::add(node, record)?;
        Ok(Support::Supported)
    }

    fn remove(&self, node: &Node, going: &Record, _staying: &Record) -> Result<()> {
        let parts = assigned_parts(going);
        let mut addresses = going.ips();
        if parts.firewall {
            addresses = shared_addresses::with_own_openings(node, going)?.ips();
        }
        removing::remove(node, &going.owner, parts, &addresses)?;
        Ok(())
    }

    fn missing(&self, node: &Node, record: &Record) -> Result<Option<String>> {
        checking::missing(node, record)
    }

    fn restore(&self, node: &Node, living: &[Record]) -> Result<()> {
        writing::write_lost(node, living)
    }
}
