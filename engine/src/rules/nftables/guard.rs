//! The loopback guard in our IPv4 table.

use cleat_cni::Result;

use super::elements::Contents;
use super::sets::Set;
use super::tables::{self, IPV4};
use crate::node::Node;
use crate::record::Record;
use crate::rules::guarded_links::{self, LinkPattern};

/// Calls for a guard on each link that needs one, unless the node does not use the table.
pub fn require(node: &Node, wanted: &mut Contents, records: &[Record]) -> Result<()> {
    if wanted.is_empty() && tables::sets_in(node, IPV4)?.is_empty() {
        return Ok(());
    }
    for links in guarded_links::all(node, records)? {
        wanted.require(&[Set::Localnet(links)]);
    }
    Ok(())
}

/// Whether the table guards these links.
pub fn guards(node: &Node, links: LinkPattern) -> Result<bool> {
    Ok(tables::sets_in(node, IPV4)?.contains(&Set::Localnet(links)))
}
