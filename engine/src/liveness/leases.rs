//! Judging the leases of one network.

use std::cell::OnceCell;

use cleat_cni::{NetworkName, Result};
use cleat_ipam::Life;
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::Witness;

use super::census::Census;
use super::proof;
use super::suspect::Suspect;
use crate::node::Node;
use crate::record::{Record, Tag};

/// What to make of a lease that has no witness, as those of the reference have none.
#[derive(Clone, Copy, PartialEq)]
pub enum Unwitnessed {
    /// Its life is unknown.
    Keep,
    /// It is dead if no namespace holds its address. This is safe only on a network whose pods have
    /// a veth to the node, since only those are sure to be counted.
    JudgeByCensus,
}

pub struct LeaseJudge<'a> {
    node: &'a Node,
    network: &'a NetworkName,
    unwitnessed: Unwitnessed,
    census: OnceCell<Census>,
}

impl<'a> LeaseJudge<'a> {
    /// Read the leases before judging any: a census says nothing about a lease written after it.
    pub fn new(node: &'a Node, network: &'a NetworkName, unwitnessed: Unwitnessed) -> Self {
        LeaseJudge {
            node,
            network,
            unwitnessed,
            census: OnceCell::new(),
        }
    }

    pub fn network(&self) -> &NetworkName {
        self.network
    }

    /// The census is taken once, when it is first needed.
    pub fn census(&self) -> Result<&Census> {
        if let Some(census) = self.census.get() {
            return Ok(census);
        }
        let census = Census::take(self.node)?;
        Ok(self.census.get_or_init(|| census))
    }

    /// The tag of the lease's attachment, if the lease names a valid one.
    pub fn tag(&self, lease: &Lease) -> Option<Tag> {
        let owner = lease.holder.as_ref()?.attachment(self.network)?;
        Some(Tag::of(&owner))
    }

    /// The lease must have been read under the store's lock. Otherwise an empty file, which counts
    /// as dead, may be a lease that the reference is just writing.
    pub fn life(&self, lease: &Lease) -> Result<Life> {
        if lease.holder.is_none() {
            return Ok(Life::Dead("the lease file is empty"));
        }
        if lease.witness == Witness::NoPod {
            let doubt = "its caller has no pod, so only DEL or GC ends it";
            return Ok(Life::Unknown(doubt));
        }
        if let Witness::Pod { boot, namespace } = &lease.witness
            && let Some(tag) = self.tag(lease)
        {
            return proof::of_witness(self.node, &tag, boot, namespace.as_ref());
        }
        // The device may be ours although another program wrote the lease. A live record then
        // speaks for the lease. A dead one does not: the reference may have written the lease
        // since, for a new pod of the same names.
        if self.live_record(lease)?.is_some() {
            return Ok(Life::Alive);
        }
        match self.unwitnessed {
            Unwitnessed::JudgeByCensus => Ok(self.census()?.judge(lease.ip)),
            Unwitnessed::Keep => Ok(Life::Unknown(
                "it has no witness, and another plugin made its interface",
            )),
        }
    }

    /// The record of the lease's attachment, if its device is ours and it is not dead.
    fn live_record(&self, lease: &Lease) -> Result<Option<Record>> {
        let Some(tag) = self.tag(lease) else {
            return Ok(None);
        };
        let Some(record) = Record::load(self.node, &tag)? else {
            return Ok(None);
        };
        if record.device.is_none() || proof::of_record(self.node, &record).is_dead() {
            return Ok(None);
        }
        Ok(Some(record))
    }

    /// The lease's pod, if it still counts as alive but may be on its way out.
    pub fn suspect(&self, lease: &Lease) -> Result<Option<Suspect>> {
        if let Some(record) = self.live_record(lease)? {
            return Suspect::of_record(self.node, &record);
        }
        if let Witness::Pod {
            namespace: Some(namespace),
            ..
        } = &lease.witness
            && proof::was_written_here(self.node, lease)?
        {
            return Ok(Some(match self.tag(lease) {
                Some(tag) => Suspect::of_tag(tag, namespace.nsid),
                None => Suspect::of_namespace(namespace.nsid),
            }));
        }
        Ok(self.suspect_in_census(lease))
    }

    /// The same, as far as a census that was already taken shows.
    pub fn suspect_in_census(&self, lease: &Lease) -> Option<Suspect> {
        self.census.get()?.suspect(lease.ip)
    }
}
