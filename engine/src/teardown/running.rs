//! The attachments that a GC with an empty list spares.

use std::collections::HashSet;
use std::path::Path;

use cleat_cni::{Attachment, NetworkName, Result};
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::Witness;

use super::reclaim_leases;
use crate::liveness::{self, Census, LeaseJudge, Life, Suspect, Unwitnessed};
use crate::node::Node;
use crate::record::{Record, Tag, names};

pub struct Running<'a> {
    node: &'a Node,
    /// The attachments that have a lease which is not proved dead.
    by_lease: HashSet<Tag>,
    census: Census,
}

impl<'a> Running<'a> {
    pub fn find(
        node: &'a Node,
        network: &NetworkName,
        store: Option<&Path>,
        unwitnessed: Unwitnessed,
    ) -> Result<Self> {
        let mut leases = Vec::new();
        if let Some(store) = store {
            leases = reclaim_leases::list_under_lock(node, store)?;
        }
        // A lease with no pod ends only by the runtime's word.
        leases.retain(|lease| lease.witness != Witness::NoPod);
        await_the_dying(node, network, &leases)?;

        let judge = LeaseJudge::new(node, network, unwitnessed);
        let mut by_lease = HashSet::new();
        for lease in &leases {
            if !is_dead(&judge, lease)? {
                by_lease.extend(judge.tag(lease));
            }
        }
        Ok(Running {
            node,
            by_lease,
            census: Census::take(node)?,
        })
    }

    /// Adds the holders of leases that lie in no store.
    pub fn with_holders(mut self, holders: &[(Attachment, Life)]) -> Self {
        for (owner, life) in holders {
            if !life.is_dead() {
                self.by_lease.insert(Tag::of(owner));
            }
        }
        self
    }

    /// The caller holds the attachment's lock. Only the record of its ADD knows the pod's path.
    /// Without that, whatever may live stays.
    pub fn includes(&self, owner: &Attachment) -> Result<bool> {
        let tag = Tag::of(owner);
        if let Some(record) = Record::load(self.node, &tag)? {
            if record.rebuilt {
                if !liveness::of_record(self.node, &record).is_dead() {
                    return Ok(true);
                }
            } else if !record.netns.is_empty() {
                let is_at_path = liveness::path_leads_to_pod(self.node, &record)?;
                return Ok(is_at_path || self.is_in_use(&record));
            }
        }
        Ok(self.by_lease.contains(&tag) || tag.host_link(self.node)?.is_some())
    }

    /// Whether a process runs in the pod's namespace, or it is mounted at another path.
    fn is_in_use(&self, record: &Record) -> bool {
        record.nsid.is_some_and(|nsid| {
            self.census.is_referenced(nsid)
                && !liveness::of_namespace(self.node, nsid, record.stamp).is_dead()
        })
    }
}

/// The runtime's word and the census together suffice for a pod that has no stamp.
fn is_dead(judge: &LeaseJudge, lease: &Lease) -> Result<bool> {
    match lease.witness {
        Witness::Pod {
            namespace: None, ..
        } => Ok(judge.census()?.judge(lease.ip).is_dead()),
        _ => Ok(judge.life(lease)?.is_dead()),
    }
}

/// Waits a little for the pods without a record whose namespaces have just been removed.
fn await_the_dying(node: &Node, network: &NetworkName, leases: &[Lease]) -> Result<()> {
    let judge = LeaseJudge::new(node, network, Unwitnessed::JudgeByCensus);
    let mut suspects = Vec::new();
    for lease in leases {
        let Some(tag) = judge.tag(lease) else {
            continue;
        };
        if Record::load(node, &tag)?.is_none() && !is_dead(&judge, lease)? {
            suspects.extend(judge.suspect(lease)?);
        }
    }
    for link in node.rtnl()?.links()? {
        let is_of_network = names::owner_of(&link).is_some_and(|owner| owner.network == *network);
        if is_of_network && Record::of_link(node, &link)?.is_none() {
            suspects.extend(Suspect::behind(node, &link)?);
        }
    }
    Suspect::await_all(node, &suspects)
}
