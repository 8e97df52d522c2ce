//! The proof of death within this boot of this node: both the pod's namespace and its host link
//! are gone.

use cleat_cni::Result;
use cleat_ipam::Life;

use super::{inside, nsid};
use crate::node::Node;
use crate::record::{Record, Tag};

const WITHOUT_NAMESPACE: Life = Life::Unknown("it has no namespace of its own");

/// Whether a pod is known to have had a host link of ours.
#[derive(Clone, Copy, PartialEq)]
pub enum HostLink {
    Ours,
    NotKnown,
}

/// The life of a recorded attachment. Records are always of this boot and this node namespace.
pub fn of_record(node: &Node, record: &Record) -> Life {
    if let Some(index) = record.foreign_link {
        match link_exists(node, index) {
            Err(_) => return Life::UNASKED,
            Ok(true) => return Life::Alive,
            Ok(false) => {}
        }
        // The kernel chose the nsid, and may have given it to the next pod, so the link decides.
        if record.nsid.is_some_and(|nsid| !nsid::is_chosen(nsid)) {
            return Life::Dead("its link is gone");
        }
    }
    if record.has_pod_link() {
        return of_pod_with_own_link(node, record);
    }
    let host_link = if record.has_host_link() {
        HostLink::Ours
    } else {
        HostLink::NotKnown
    };
    of_pod(node, &record.tag(), record.nsid, record.stamp, host_link)
}

/// A link with no end on the node can be moved to another namespace, and outlive its first.
fn of_pod_with_own_link(node: &Node, record: &Record) -> Life {
    let Some(nsid) = record.nsid else {
        return WITHOUT_NAMESPACE;
    };
    let life = of_namespace(node, nsid, record.stamp);
    if !life.is_dead() {
        return life;
    }
    match inside::tagged(node, &record.tag()) {
        Ok(Some(_)) => Life::Alive,
        Ok(None) => life,
        Err(_) => Life::UNASKED,
    }
}

fn link_exists(node: &Node, index: u32) -> Result<bool> {
    Ok(node.rtnl()?.link_at(index)?.is_some())
}

/// The life of an attachment that was made in this boot and this node namespace, and whose stamp is
/// not known.
pub fn of_tag(node: &Node, tag: &Tag, nsid: Option<i32>, host_link: HostLink) -> Life {
    of_pod(node, tag, nsid, None, host_link)
}

/// The life of a namespace that this node gave `nsid` in this boot.
pub fn of_namespace(node: &Node, nsid: i32, stamp: Option<i32>) -> Life {
    match nsid::exists(node, nsid, stamp) {
        Ok(true) => Life::Alive,
        Ok(false) => Life::Dead("its namespace is gone"),
        Err(_) => Life::UNASKED,
    }
}

pub(super) fn of_pod(
    node: &Node,
    tag: &Tag,
    nsid: Option<i32>,
    stamp: Option<i32>,
    host_link: HostLink,
) -> Life {
    let Some(nsid) = nsid else {
        return WITHOUT_NAMESPACE;
    };
    // An nsid of the kernel's choice may be the next pod's by now. Then our link alone decides.
    if nsid::is_unmistakable(nsid, stamp) || host_link == HostLink::NotKnown {
        let life = of_namespace(node, nsid, stamp);
        if !life.is_dead() {
            return life;
        }
    }
    match tag.host_link(node) {
        Ok(Some(_)) => Life::Alive,
        Ok(None) => Life::Dead("its namespace and its link are gone"),
        Err(_) => Life::UNASKED,
    }
}
