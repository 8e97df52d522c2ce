//! Waiting for a pod that may have just been removed.
//!
//! The kernel destroys a namespace some time after its last user has let go. Until then the pod
//! still counts as alive, and has its address and its ports. A call that needs those waits a little
//! for the proof of its death.

use std::time::Duration;

use cleat_cni::Result;
use cleat_net::Namespace;
use cleat_net::rtnl::Link;

use super::{inside, nsid};
use crate::node::Node;
use crate::record::{Record, Tag};

/// A namespace outlives its last user by a few RCU grace periods. One that lasts longer than this
/// is held by something.
const UNTIL_DYING: Duration = Duration::from_secs(1);
/// Once a namespace is dying its end is certain, but a busy kernel takes its time.
const UNTIL_DESTROYED: Duration = Duration::from_secs(8);

/// A pod that is not proved dead, but shows a sign of being on its way out.
#[derive(Clone, Debug)]
pub struct Suspect {
    host_link: LinkToPod,
    nsid: i32,
    stamp: Option<i32>,
}

/// How a suspect's host link is found.
#[derive(Clone, Debug, PartialEq)]
enum LinkToPod {
    ByTag(Tag),
    ByIndex(u32),
    None,
}

impl Suspect {
    /// A pod that is known only by its namespace.
    pub fn of_namespace(nsid: i32) -> Suspect {
        Suspect::of_foreign_pod(None, nsid, None)
    }

    /// A pod that is known by its namespace and by the tag of its host link.
    pub(super) fn of_tag(tag: Tag, nsid: i32, stamp: Option<i32>) -> Suspect {
        Suspect {
            host_link: LinkToPod::ByTag(tag),
            nsid,
            stamp,
        }
    }

    /// A pod that is known by its namespace and, if it has one, by the index of its host link.
    pub(super) fn of_foreign_pod(host_link: Option<u32>, nsid: i32, stamp: Option<i32>) -> Suspect {
        Suspect {
            host_link: host_link.map_or(LinkToPod::None, LinkToPod::ByIndex),
            nsid,
            stamp,
        }
    }

    /// A recorded pod is a suspect if it is dying, or if its path no longer leads to its namespace.
    /// The path proves nothing, but is a reason to wait for proof.
    pub fn of_record(node: &Node, record: &Record) -> Result<Option<Suspect>> {
        let Some(nsid) = record.nsid else {
            return Ok(None);
        };
        // The pod's link has moved to another namespace, and lives on there.
        if record.has_pod_link()
            && !nsid::exists(node, nsid, record.stamp)?
            && inside::tagged(node, &record.tag())?.is_some()
        {
            return Ok(None);
        }
        let host_link = match record.foreign_link {
            Some(index) => LinkToPod::ByIndex(index),
            None if record.has_host_link() => LinkToPod::ByTag(record.tag()),
            None => LinkToPod::None,
        };
        let suspect = Suspect {
            host_link,
            nsid,
            stamp: record.stamp,
        };
        if !path_leads_to_pod(node, record)? || suspect.is_dying(node)? {
            Ok(Some(suspect))
        } else {
            Ok(None)
        }
    }

    /// The pod at the far end of a host link. A link with no record may belong to a pod that is
    /// being destroyed, so it is always a suspect.
    pub fn behind(node: &Node, link: &Link) -> Result<Option<Suspect>> {
        if let Some(record) = Record::of_link(node, link)? {
            return Suspect::of_record(node, &record);
        }
        let suspect = |nsid| Suspect::of_foreign_pod(Some(link.index), nsid, None);
        Ok(link.peer_nsid.map(suspect))
    }

    /// Whether the kernel is destroying the pod's namespace, or has done so.
    pub fn is_dying(&self, node: &Node) -> Result<bool> {
        match self.host_link(node)? {
            Some(link) if link.peer_nsid == Some(-1) => return Ok(true),
            // The pod's interface has moved to another namespace, and lives on there.
            Some(link) if link.peer_nsid != Some(self.nsid) => return Ok(false),
            // An nsid of the kernel's choice may be the next pod's by now, so the link decides.
            None if self.host_link != LinkToPod::None && !nsid::is_chosen(self.nsid) => {
                return Ok(true);
            }
            _ => {}
        }
        Ok(self.nsid < 0 || !nsid::exists(node, self.nsid, self.stamp)?)
    }

    fn host_link(&self, node: &Node) -> Result<Option<Link>> {
        match &self.host_link {
            LinkToPod::ByTag(tag) => tag.host_link(node),
            LinkToPod::ByIndex(index) => Ok(node.rtnl()?.link_at(*index)?),
            LinkToPod::None => Ok(None),
        }
    }

    /// Waits, for a bounded time, until one of the suspects is dead. Returns whether one is.
    pub fn await_a_death(node: &Node, suspects: &[Suspect]) -> Result<bool> {
        let rtnl = node.rtnl()?;
        if suspects.is_empty() {
            return Ok(false);
        }
        let mut dying = None;
        rtnl.wait_until(UNTIL_DYING, || {
            let mut all = suspects.iter();
            dying = all.find(|suspect| suspect.is_dying(node).unwrap_or(false));
            Ok(dying.is_some())
        })?;
        let Some(dying) = dying else {
            return Ok(false);
        };
        let link_is_gone = || Ok(matches!(dying.host_link(node), Ok(None)));
        Ok(rtnl.wait_until(UNTIL_DESTROYED, link_is_gone)?)
    }

    /// Waits, for a bounded time, until all of the suspects are dead.
    pub fn await_all(node: &Node, suspects: &[Suspect]) -> Result<()> {
        let rtnl = node.rtnl()?;
        let is_dying = |suspect: &Suspect| suspect.is_dying(node).unwrap_or(false);
        rtnl.wait_until(UNTIL_DYING, || Ok(suspects.iter().all(is_dying)))?;
        let dying: Vec<&Suspect> = suspects.iter().filter(|one| is_dying(one)).collect();
        let has_no_link = |suspect: &&Suspect| matches!(suspect.host_link(node), Ok(None));
        rtnl.wait_until(UNTIL_DESTROYED, || Ok(dying.iter().all(has_no_link)))?;
        Ok(())
    }

    /// Waits for the death of a recorded pod if it is a suspect. Returns whether it died.
    pub fn await_death_of(node: &Node, record: &Record) -> Result<bool> {
        let suspect = Suspect::of_record(node, record)?;
        Suspect::await_a_death(node, suspect.as_slice())
    }

    /// Waits for the death of the pod behind a link if it is a suspect. Returns whether it died.
    pub fn await_death_behind(node: &Node, link: &Link) -> Result<bool> {
        let suspect = Suspect::behind(node, link)?;
        Suspect::await_a_death(node, suspect.as_slice())
    }
}

/// Whether the record's `CNI_NETNS` still leads to the pod's namespace.
pub fn path_leads_to_pod(node: &Node, record: &Record) -> Result<bool> {
    match Namespace::open(record.netns.as_ref())? {
        Some(namespace) => is_namespace_of(node, record, &namespace),
        None => Ok(false),
    }
}

/// Whether this is the recorded pod's namespace.
pub fn is_namespace_of(node: &Node, record: &Record, namespace: &Namespace) -> Result<bool> {
    let Some(nsid) = record.nsid else {
        return Ok(false);
    };
    if node.rtnl()?.nsid_of(namespace)? != Some(nsid) {
        return Ok(false);
    }
    nsid::exists(node, nsid, record.stamp)
}
