//! The links that shape a pod's traffic. A container's interfaces on one network share the one for
//! outgoing traffic.

use cleat_cni::{Attachment, Result};
use cleat_net::rtnl::Link;

use crate::node::Node;
use crate::record::{Record, Tag, names};

/// The owner's ifb link, unless another of its container's interfaces uses it too.
pub fn unless_shared(node: &Node, owner: &Attachment) -> Result<Option<Link>> {
    unless_used_besides(node, owner, None)
}

/// Like [`unless_shared`], for a caller that has found the owner's host link.
pub fn unless_used_besides(
    node: &Node,
    owner: &Attachment,
    host_link: Option<&Link>,
) -> Result<Option<Link>> {
    let Some(ifb) = node.rtnl()?.link(&names::ifb(owner))? else {
        return Ok(None);
    };
    if ifb.kind != "ifb" {
        return Ok(None);
    }
    // A sibling's ADD may be about to redirect to it.
    for sibling in Record::siblings(node, owner)? {
        if sibling.shaped && sibling.owner.network == owner.network {
            return Ok(None);
        }
    }
    let tag = Tag::of(owner);
    let own_index = match host_link {
        Some(link) => Some(link.index),
        None => Record::load(node, &tag)?.and_then(|record| record.foreign_link),
    };
    for link in node.rtnl()?.links()? {
        if Some(link.index) != own_index
            && may_be_a_siblings(&link, &tag)
            && node.rtnl()?.redirection(&link)? == Some(ifb.index)
        {
            return Ok(None);
        }
    }
    Ok(Some(ifb))
}

fn may_be_a_siblings(link: &Link, own: &Tag) -> bool {
    let leads_to_a_pod = link.peer_nsid.is_some_and(|nsid| nsid >= 0);
    let tag = Tag::of_link(link);
    leads_to_a_pod && tag.is_none_or(|tag| tag != *own && tag.may_share_container(own))
}

/// Removes the link that shapes traffic into the pod, which few pods have.
pub fn remove_for_ingress(node: &Node, owner: &Attachment) -> Result<()> {
    let found = node.rtnl()?.link(&names::ingress_ifb(owner))?;
    if let Some(link) = found.filter(|link| link.kind == "ifb") {
        node.note_change();
        node.rtnl()?.delete_link(&link)?;
    }
    Ok(())
}

pub(super) fn remove_unless_shared(node: &Node, owner: &Attachment) -> Result<()> {
    remove_for_ingress(node, owner)?;
    if let Some(link) = unless_shared(node, owner)? {
        node.note_change();
        node.rtnl()?.delete_link(&link)?;
    }
    Ok(())
}
