//! The link that shapes a pod's outgoing traffic. A container's interfaces on one network share it.

use cleat_cni::{Attachment, Result};
use cleat_net::rtnl::Link;

use crate::node::Node;
use crate::record::{Record, names};

/// The owner's ifb link, unless another of its container's interfaces uses it too.
pub fn unless_shared(node: &Node, owner: &Attachment) -> Result<Option<Link>> {
    let Some(link) = node.rtnl()?.link(&names::ifb(owner))? else {
        return Ok(None);
    };
    if link.kind != "ifb" {
        return Ok(None);
    }
    for sibling in Record::siblings(node, owner)? {
        if sibling.shaped && sibling.owner.network == owner.network {
            return Ok(None);
        }
    }
    Ok(Some(link))
}

pub(super) fn remove_unless_shared(node: &Node, owner: &Attachment) -> Result<()> {
    if let Some(link) = unless_shared(node, owner)? {
        node.note_change();
        node.rtnl()?.delete_link(&link)?;
    }
    Ok(())
}
