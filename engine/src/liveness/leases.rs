//! Judging the leases of one network.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::net::IpAddr;

use cleat_cni::{NetworkName, Result};
use cleat_ipam::leases::Lease;
use cleat_ipam::witness::{PodNamespace, Witness};
use cleat_ipam::{Boot, Life};

use super::census::Census;
use super::elsewhere::{self, OtherNodes};
use super::inside::BlindSpots;
use super::proof::{self, HostLink};
use super::suspect::Suspect;
use super::{in_flight, nsid, witness};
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
    /// The same for a network whose pods have no link on the node. The census must also have no
    /// blind spot in which such a pod could be.
    JudgeByWholeCensus,
}

pub struct LeaseJudge<'a> {
    node: &'a Node,
    network: &'a NetworkName,
    unwitnessed: Unwitnessed,
    census: OnceCell<Census>,
    blind_spots: OnceCell<BlindSpots>,
    second_look: OnceCell<SecondLook>,
    other_nodes: OtherNodes,
}

/// The ADDs that were running, and a census that was taken after that. An ADD that is in neither
/// had ended, and its pod is not there.
struct SecondLook {
    being_added: HashSet<String>,
    census: Census,
}

impl<'a> LeaseJudge<'a> {
    /// Read the leases before judging any: a census says nothing about a lease written after it.
    pub fn new(node: &'a Node, network: &'a NetworkName, unwitnessed: Unwitnessed) -> Self {
        LeaseJudge {
            node,
            network,
            unwitnessed,
            census: OnceCell::new(),
            blind_spots: OnceCell::new(),
            second_look: OnceCell::new(),
            other_nodes: OtherNodes::default(),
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
            return Ok(self.of_empty_file(lease.ip));
        }
        if lease.witness == Witness::NoPod {
            let doubt = "its caller has no pod, so only DEL or GC ends it";
            return Ok(Life::Unknown(doubt));
        }
        if let Witness::Pod { boot, namespace } = &lease.witness
            && let Some(tag) = self.tag(lease)
        {
            return self.by_witness(lease, &tag, boot, namespace.as_ref());
        }
        // The device may be ours although another program wrote the lease. A live record then
        // speaks for the lease. A dead one does not: the reference may have written the lease
        // since, for a new pod of the same names.
        if self.live_record(lease)?.is_some() {
            return Ok(Life::Alive);
        }
        match self.unwitnessed {
            Unwitnessed::JudgeByCensus => self.by_census(lease),
            Unwitnessed::JudgeByWholeCensus => match self.doubt_about(lease)? {
                Some(doubt) => Ok(doubt),
                None => self.by_census(lease),
            },
            Unwitnessed::Keep => Ok(Life::Unknown(
                "it has no witness, and another plugin made its interface",
            )),
        }
    }

    /// Why the census may have missed the pod of a lease that has no witness.
    pub fn doubt_about(&self, lease: &Lease) -> Result<Option<Life>> {
        if self.unwitnessed != Unwitnessed::JudgeByWholeCensus || self.census()?.finds(lease.ip) {
            return Ok(None);
        }
        let blind_spots = match self.blind_spots.get() {
            Some(found) => found,
            None => {
                let found = BlindSpots::find(self.node)?;
                self.blind_spots.get_or_init(|| found)
            }
        };
        let ifname = lease.holder.as_ref().map(|holder| holder.ifname.as_str());
        Ok(blind_spots.doubt_about(ifname.unwrap_or_default()))
    }

    /// If a pod of ours holds the address, the file can go: its lease is then written again.
    fn of_empty_file(&self, ip: IpAddr) -> Life {
        // A caller with no right to take a census has no pods.
        if let Ok(census) = self.census()
            && census.finds_on_this_node(ip)
            && !census.is_claimed(ip)
        {
            return Life::Unknown("the lease file is empty, but its address is in use");
        }
        Life::Dead("the lease file is empty")
    }

    fn by_witness(
        &self,
        lease: &Lease,
        tag: &Tag,
        boot: &Boot,
        namespace: Option<&PodNamespace>,
    ) -> Result<Life> {
        let node = self.node;
        if let Some(namespace) = witness::namespace_here(node, lease)? {
            return self.in_this_boot(lease, tag, namespace);
        }
        let is_of_this_node = match namespace {
            Some(namespace) => namespace.node == node.identity()?,
            None => false,
        };
        if let Some(namespace) = namespace
            && is_of_this_node
            && nsid::is_unmistakable(namespace.nsid, namespace.stamp())
        {
            // The writer may only have read another boot ID than we do.
            let life = proof::of_namespace(node, namespace.nsid, namespace.stamp());
            if !life.is_dead() {
                return Ok(life);
            }
        }

        let sign = if boot.id != node.boot()?.id {
            elsewhere::of_another_boot(boot, node.boot()?, &lease.path)
        } else if let Some(namespace) = namespace {
            self.other_nodes.life_of(namespace)
        } else {
            Life::Unknown("its namespace has no stamp, so only a reboot proves it dead")
        };
        if !sign.is_dead() {
            return Ok(sign);
        }
        let census = self.census()?;
        let is_held = if is_of_this_node {
            census.finds_on_this_node(lease.ip)
        } else {
            census.finds(lease.ip)
        };
        Ok(if is_held { Life::Alive } else { sign })
    }

    fn in_this_boot(&self, lease: &Lease, tag: &Tag, namespace: &PodNamespace) -> Result<Life> {
        let (nsid, stamp) = (namespace.nsid, namespace.stamp());
        if namespace.has_host_link() {
            return Ok(proof::of_pod(
                self.node,
                tag,
                Some(nsid),
                stamp,
                HostLink::Ours,
            ));
        }
        let life = proof::of_namespace(self.node, nsid, stamp);
        if !life.is_dead() {
            return Ok(life);
        }
        // The pod's link may have moved on to another namespace, and outlived this one.
        if let Some(record) = self.live_record(lease)?
            && record.has_pod_link()
            && witness::is_for_pod_of(self.node, lease, &record)?
        {
            return Ok(Life::Alive);
        }
        let census = self.census()?;
        if census.finds_on_this_node(lease.ip) {
            Ok(Life::Alive)
        } else if census.host_route_to(lease.ip).is_some() {
            Ok(Life::Unknown("the node still has a route to its address"))
        } else {
            Ok(life)
        }
    }

    fn by_census(&self, lease: &Lease) -> Result<Life> {
        let life = self.census()?.judge(lease.ip);
        if !life.is_dead() || !in_flight::is_recent(lease) {
            return Ok(life);
        }
        let look = self.second_look()?;
        match &lease.holder {
            Some(holder) if look.being_added.contains(&holder.container) => {
                Ok(Life::Unknown("another plugin is adding its pod"))
            }
            _ => Ok(look.census.judge(lease.ip)),
        }
    }

    fn second_look(&self) -> Result<&SecondLook> {
        if let Some(look) = self.second_look.get() {
            return Ok(look);
        }
        let being_added = in_flight::containers_being_added()?;
        let census = Census::take(self.node)?;
        Ok(self.second_look.get_or_init(|| SecondLook {
            being_added,
            census,
        }))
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
        let Some(namespace) = witness::namespace_here(self.node, lease)? else {
            return Ok(self.suspect_in_census(lease));
        };
        let (nsid, stamp) = (namespace.nsid, namespace.stamp());
        if let Some(tag) = self.tag(lease)
            && namespace.has_host_link()
        {
            return Ok(Some(Suspect::of_tag(tag, nsid, stamp)));
        }
        let census = self.census()?;
        if census.is_referenced(nsid) && nsid::exists(self.node, nsid, stamp)? {
            return Ok(None);
        }
        // Whoever holds the address now counts, even if that is another namespace.
        if census.finds_on_this_node(lease.ip) {
            return Ok(census.suspect(lease.ip));
        }
        let route = census.host_route_to(lease.ip);
        Ok(Some(Suspect::of_foreign_pod(route, nsid, stamp)))
    }

    /// The same, as far as a census that was already taken shows.
    pub fn suspect_in_census(&self, lease: &Lease) -> Option<Suspect> {
        self.census.get()?.suspect(lease.ip)
    }
}
