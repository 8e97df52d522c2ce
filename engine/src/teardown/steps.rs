//! The one teardown. DEL, GC, reclaiming and the undoing of a failed ADD all run it.
//!
//! The order is rules, device and ifb, flows, lease, record. So no address is free while something
//! holds it or points at it, and whatever a kill leaves can still be found. For a dead pod, the caller has
//! forgotten the flows beforehand, since it can do that for many pods at once.

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{Attachment, Call, Errors, Result, Verb};
use cleat_ipam::files;
use cleat_ipam::leases::{Lease, Store};

use super::twins::Leaving;
use super::{ifb, routing, veth};
use crate::driver::{Clues, Removal};
use crate::liveness;
use crate::node::Node;
use crate::plugin::{Delegate, Engine};
use crate::record::{self, Device, Parts, Record, Tag};
use crate::rules;
use crate::rules::flows::Stale;

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    /// The runtime asked, with DEL or GC. All goes, including what the reference made.
    Asked,
    /// The pod is dead. The caller judges any lease that we did not write.
    Dead,
    /// The pod is dead, and the reference has used its names for another that may live.
    DeadWithSuccessor,
    /// A new ADD of an interface plugin has the same names.
    Superseded,
    /// A chained plugin has met the same names in a new namespace, or with new addresses.
    Moved,
    /// A second ADD of a chained plugin replaces the rules of its first.
    Replaced,
    /// An ADD failed.
    Undo,
}

impl Reason {
    /// Whether only what the record lists goes. Otherwise all that bears the attachment's names
    /// goes, whoever made it.
    fn spares_the_unrecorded(self) -> bool {
        matches!(
            self,
            Reason::DeadWithSuccessor | Reason::Moved | Reason::Replaced | Reason::Undo
        )
    }

    /// Whether the caller has forgotten the pod's flows already.
    fn flows_are_forgotten(self) -> bool {
        matches!(self, Reason::Dead | Reason::Superseded)
    }

    /// Whether the file that a delegating plugin keeps for the container is a newer ADD's.
    fn keeps_the_containers_file(self) -> bool {
        matches!(
            self,
            Reason::Superseded | Reason::Undo | Reason::DeadWithSuccessor
        )
    }
}

/// The caller holds the attachment's lock. The optional fields add what the caller's config knows,
/// which matters when there is no record.
#[derive(Clone, Copy)]
pub struct Teardown<'a> {
    pub engine: Engine<'a>,
    pub owner: &'a Attachment,
    pub reason: Reason,
    pub call: Option<&'a Call>,
    /// The device that the config makes.
    pub device: Option<&'a Device>,
    /// The lease store that the config names. The record may name another.
    pub store: Option<&'a Path>,
    /// An IPAM that gets a DEL, with the config of `call`.
    pub ipam: Option<&'a Delegate>,
}

impl<'a> Teardown<'a> {
    pub fn new(engine: Engine<'a>, owner: &'a Attachment, reason: Reason) -> Teardown<'a> {
        Teardown {
            engine,
            owner,
            reason,
            call: None,
            device: None,
            store: None,
            ipam: None,
        }
    }

    /// Removes the whole attachment.
    pub fn all(&self) -> Result<()> {
        let tag = Tag::of(self.owner);
        let mut errors = Errors::default();
        let mut record = errors.note(Record::load(self.engine.node, &tag)).flatten();
        let recorded_store = record.as_ref().and_then(|record| record.store.clone());
        let stores = self.stores(recorded_store.as_deref());

        // The record of a host link of ours lists the pod's addresses. Any other link may be the
        // reference's, and then the leases do.
        let mut leased = Vec::new();
        let is_ours = self.has_recorded_host_link(record.as_ref());
        if !is_ours {
            leased = errors.note(self.leased(&stores)).unwrap_or_default();
        }

        // One of these steps that fails does not stop the others.
        let stale_flows = errors.note(self.remove_rules(record.as_mut(), Parts::ALL, &leased));
        let leased_to_a_stranger = (!is_ours).then_some(leased.as_slice());
        errors.note(self.remove_device(record.as_ref(), leased_to_a_stranger));
        if let Some(record) = &record {
            // What stays in the pod holds no address, so it must not keep the leases.
            let node = self.engine.node;
            node.warn_on_error(routing::remove_recorded(node, record));
        }
        if !self.reason.spares_the_unrecorded() {
            errors.note(ifb::remove_unless_shared(self.engine.node, self.owner));
        }
        if let Some(stale_flows) = stale_flows {
            errors.note(stale_flows.forget());
        }
        errors.finish()?;

        // Only now does nothing hold the addresses or point at them.
        self.release_addresses(&stores, record.as_ref())?;
        self.remove_files(&tag, record.as_ref())
    }

    /// Removes only some of the rules, and the record if nothing else is left in it.
    pub fn only_rules(&self, parts: Parts) -> Result<()> {
        let node = self.engine.node;
        let mut record = Record::load(node, &Tag::of(self.owner))?;
        let before = record.clone();
        let stale_flows = self.remove_rules(record.as_mut(), parts, &[])?;
        stale_flows.forget()?;

        let has_changed = record != before;
        if let Some(mut record) = record
            && (has_changed || record.stale_flows)
        {
            record.stale_flows = false;
            record.save_or_remove(node)?;
        }
        Ok(())
    }

    /// The record's store and the config's, which are usually one.
    fn stores<'s>(&'s self, recorded: Option<&'s Path>) -> Vec<&'s Path> {
        let mut stores: Vec<&Path> = [recorded, self.store].into_iter().flatten().collect();
        stores.dedup();
        stores
    }

    fn leased(&self, stores: &[&Path]) -> Result<Vec<IpAddr>> {
        let mut leased = Vec::new();
        for directory in stores {
            if let Some(mut store) = Store::open(directory, self.engine.node.boot()?)? {
                leased.extend(self.leases_in(&mut store)?.iter().map(|lease| lease.ip));
            }
        }
        Ok(leased)
    }

    fn leases_in(&self, store: &mut Store) -> Result<Vec<Lease>> {
        match self.reason {
            Reason::Asked => store.search_for(self.owner),
            _ => store.owned_by(self.owner),
        }
    }

    /// Removes the rules of `parts`, also from the record. Returns the flows that they leave stale.
    fn remove_rules(
        &self,
        mut record: Option<&mut Record>,
        mut parts: Parts,
        leased: &[IpAddr],
    ) -> Result<Stale> {
        let node = self.engine.node;
        let mut stale = Stale::default();
        if let Some(record) = &mut record {
            leave_firewall_to_new_holder(record, &mut parts);
            if !self.reason.flows_are_forgotten() {
                stale = Stale::after_removal(record, parts);
            }
        }

        let mut errors = Errors::default();
        let addresses = self.own_addresses(record.as_deref(), leased);
        if !self.reason.spares_the_unrecorded() {
            let removed = self.remove_unrecorded(record.as_deref(), parts, &addresses);
            // Nothing says which host ports those rules had, so all flows to the pod are stale.
            if errors.note(removed) == Some(true) && !self.reason.flows_are_forgotten() {
                stale = stale.and_udp_to(&self.unshared(record.as_deref(), &addresses));
            }
        }
        if let Some(record) = record {
            errors.note(rules::remove(node, record, parts));
        }
        errors.finish()?;
        Ok(stale)
    }

    /// Returns whether there were any such rules. A usual DEL finds none, and takes no census.
    fn remove_unrecorded(
        &self,
        record: Option<&Record>,
        parts: Parts,
        addresses: &[IpAddr],
    ) -> Result<bool> {
        let node = self.engine.node;
        // An opening names only the address. The other rules name their owner.
        let named = parts.without(Parts::FIREWALL);
        let had_named = rules::remove_unrecorded(node, self.owner, record, named, addresses);
        let is_listed = record.is_some_and(|record| record.firewall.is_some() && !record.rebuilt);
        if !parts.firewall || is_listed || !rules::iptables::may_have_opening(node, addresses)? {
            return had_named;
        }
        let unshared = self.unshared(record, addresses);
        let had_opening =
            rules::remove_unrecorded(node, self.owner, record, Parts::FIREWALL, &unshared)?;
        Ok(had_named? || had_opening)
    }

    /// Those of `addresses` that no other pod holds. A census that fails must not fail a DEL.
    fn unshared(&self, record: Option<&Record>, addresses: &[IpAddr]) -> Vec<IpAddr> {
        let node = self.engine.node;
        let leaving = Leaving {
            node,
            owner: self.owner,
            record,
            call: self.call,
            is_dead: self.reason == Reason::Dead,
        };
        let unshared = node.warn_on_error(leaving.unshared(addresses));
        unshared.unwrap_or_else(|| addresses.to_vec())
    }

    /// The pod's addresses, by its record, its leases and the DEL's `prevResult`. Those that
    /// another pod has been given since are left out.
    fn own_addresses(&self, record: Option<&Record>, leased: &[IpAddr]) -> Vec<IpAddr> {
        let mut addresses = record.map(Record::ips).unwrap_or_default();
        addresses.extend(leased);
        if let Some(call) = self.call
            && let Ok(Some(previous)) = call.previous()
        {
            let reported = previous.addresses_of(&self.owner.ifname);
            addresses.extend(reported.iter().map(|address| address.ip()));
        }
        record::not_taken_over(self.engine.node, Some(&Tag::of(self.owner)), &addresses)
    }

    /// The reference's DEL leaves our record, and its next ADD may have used the same names. That
    /// matters only when the runtime asks, since nothing else removes what the reference made.
    fn has_recorded_host_link(&self, record: Option<&Record>) -> bool {
        let Some(record) = record.filter(|record| record.has_host_link()) else {
            return false;
        };
        self.reason != Reason::Asked
            || !matches!(record.tag().host_link(self.engine.node), Ok(None))
    }

    /// `leased` is present if the device may be the reference's.
    fn remove_device(&self, record: Option<&Record>, leased: Option<&[IpAddr]>) -> Result<()> {
        let mut removal = Removal {
            node: self.engine.node,
            owner: self.owner,
            record,
            clues: None,
        };
        let recorded = record.and_then(|record| record.device.as_ref());
        let Some(device) = recorded.or(self.device) else {
            // Nothing says what was made, but a host link of ours is found by its name.
            return veth::remove(&removal, None);
        };
        let Some(leased) = leased else {
            return self.engine.driver_of(device)?.remove(&removal);
        };
        let mut leased_only_here = leased.to_vec();
        if let Some(store) = self.store {
            leased_only_here.retain(|ip| Lease::in_other_networks(store, *ip).is_empty());
        }
        if let Some(record) = record.filter(|record| record.has_host_link()) {
            // Whoever holds a recorded address now need not be the pod's successor.
            leased_only_here.retain(|ip| !record.ips().contains(ip));
        }
        if self.reason == Reason::Asked {
            removal.clues = Some(Clues {
                del: self.call.filter(|call| call.env.verb == Verb::Del),
                leased: self.store.is_some().then_some(leased),
                leased_only_here: &leased_only_here,
            });
        }
        self.engine.driver_of(device)?.remove(&removal)
    }

    fn release_addresses(&self, stores: &[&Path], record: Option<&Record>) -> Result<()> {
        let node = self.engine.node;
        if let (Some(ipam), Some(call)) = (self.ipam, self.call) {
            ipam.run(self.engine, call, Verb::Del)?;
        }
        for leases in self.engine.timed_leases() {
            match self.reason {
                Reason::Asked => (leases.release)(node, self.owner)?,
                // The lease may be that of a later pod of the same names.
                _ => (leases.release_if_unused)(node, self.owner)?,
            }
        }
        // The address was seen in use, perhaps on the pod's link in another namespace.
        if self.reason == Reason::DeadWithSuccessor && record.is_some_and(Record::has_pod_link) {
            return Ok(());
        }
        for directory in stores {
            let Some(mut store) = Store::open(directory, node.boot()?)? else {
                continue;
            };
            let mut leases = self.leases_in(&mut store)?;
            // Another pod of the same names may hold a lease that we did not write.
            if self.reason != Reason::Asked {
                leases.retain(|lease| ends_with_the_device(node, lease, record).unwrap_or(false));
            }
            if !leases.is_empty() {
                node.note_change();
            }
            // GC breaks the seal once, at its end.
            match self.call {
                Some(_) => store.release_on_request(self.owner, &leases)?,
                None => store.release_of(self.owner, &leases)?,
            }
        }
        Ok(())
    }

    /// Removes the files that the record lists, and then the record.
    fn remove_files(&self, tag: &Tag, record: Option<&Record>) -> Result<()> {
        let node = self.engine.node;
        let Some(record) = record else {
            return Record::remove(node, tag, &[]);
        };
        for file in &record.files {
            if self.reason.keeps_the_containers_file() && file.parent() == node.container_files() {
                continue;
            }
            files::remove(file)?;
        }
        Record::remove(node, tag, &record.addresses)
    }
}

/// The firewall's rules name only the address, so they serve its next holder too. If the reference
/// has given the address out again, they are taken out of the record and stay in the kernel.
fn leave_firewall_to_new_holder(record: &mut Record, parts: &mut Parts) {
    if parts.firewall && record.has_lost_an_address_to_the_reference() {
        record.firewall = None;
        parts.firewall = false;
    }
}

/// Whether we wrote the lease for the device that has just been removed.
fn ends_with_the_device(node: &Node, lease: &Lease, record: Option<&Record>) -> Result<bool> {
    if let Some(record) = record
        && record.device.is_some()
        && liveness::is_for_pod_of(node, lease, record)?
    {
        return Ok(true);
    }
    liveness::is_for_our_host_link(node, lease)
}
