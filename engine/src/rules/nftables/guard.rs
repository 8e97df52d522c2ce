//! The loopback guard in our IPv4 table.

use cleat_cni::Result;
use cleat_net::nft::Table;

use super::elements::Contents;
use super::layout::{Chain, EARLIER_GUARD};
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

/// Whether the table still has the guard of an earlier release.
pub fn is_outdated(node: &Node, table: Table) -> Result<bool> {
    let rules = node.nft()?.rules(table, Some(Chain::Guard.name()))?;
    let mut comments = rules.iter().map(|rule| rule.comment.as_str());
    Ok(comments.any(|comment| EARLIER_GUARD.contains(&comment)))
}
