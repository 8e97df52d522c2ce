//! Telling that a record is of an earlier pod of the same names, as one from an older copy of the
//! state directory is.

use cleat_cni::Result;
use cleat_net::rtnl::Link;

use super::nsid;
use crate::node::Node;
use crate::record::{Record, names};

/// Whether the record's tag names a host link that a later ADD has made.
pub fn is_outdated(node: &Node, record: &Record) -> Result<bool> {
    if !record.has_host_link() {
        return Ok(false);
    }
    match record.tag().host_link(node)? {
        Some(link) => is_of_later_pod(node, &link, record),
        None => Ok(false),
    }
}

/// `link` is the host link with the record's tag.
pub fn is_of_later_pod(node: &Node, link: &Link, record: &Record) -> Result<bool> {
    // ADD sets the alias last.
    if link.alias.is_empty() {
        return Ok(false);
    }
    let claimed = names::claimed_by(link);
    let recorded = record.ips();
    if !claimed.is_empty() && !claimed.iter().any(|ip| recorded.contains(ip)) {
        return Ok(true);
    }
    match link.peer_nsid {
        // The pod's interface may only have moved on. Then no ADD has met its new namespace.
        Some(peer) if peer >= 0 && record.nsid != Some(peer) => {
            Ok(nsid::is_unmistakable(peer, node.rtnl()?.stamp_of(peer)?))
        }
        _ => Ok(false),
    }
}
