//! Reclaiming the dead among a store's leases. These may have no record: records end with the
//! boot, and the reference writes none.
//!
//! This runs when a range is full or a requested address is taken, and when an ADD finds that the
//! store has been through a reboot or another writer's hands.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use cleat_cni::{Attachment, Errors, Result};
use cleat_ipam::files;
use cleat_ipam::leases::{Lease, Store};
use cleat_ipam::witness::Witness;

use super::reclaim::Reclaimed;
use super::steps::{Reason, Teardown};
use crate::liveness::{self, LeaseJudge, Life};
use crate::node::Node;
use crate::plugin::Engine;
use crate::record::{self, Record, Tag};
use crate::rules::{flows, shared_addresses};

/// How long one ADD goes on reclaiming. Removing a pod of the reference's runs iptables, which is
/// slow beside many rules.
const LONGEST_IN_AN_ADD: Duration = Duration::from_secs(10);

/// A store's leases. They are read under its lock, so that none is half written.
pub fn list_under_lock(node: &Node, store: &Path) -> Result<Vec<Lease>> {
    match Store::open(store, node.boot()?)? {
        Some(_locked) => Lease::list(store),
        None => Ok(Vec::new()),
    }
}

/// What a pass over some leases achieved.
#[derive(Debug, Default)]
pub struct Report {
    pub freed: Vec<IpAddr>,
    /// Dead attachments that another call was working on.
    pub busy: Vec<Tag>,
    /// Time ran out, and some dead leases are left.
    pub cut_short: bool,
}

/// One pass over leases of one store.
pub struct Pass<'a> {
    pub engine: Engine<'a>,
    pub judge: &'a LeaseJudge<'a>,
    pub store: &'a Path,
    /// The attachment whose ADD this pass is part of. The caller holds its lock.
    pub adding: Option<&'a Tag>,
}

struct DeadLease<'a> {
    lease: &'a Lease,
    proof: &'static str,
}

impl Pass<'_> {
    /// Tears down the attachments of the dead among `leases`, which were read under the store's
    /// lock. That lock is not held now. It fails only if it could free nothing.
    pub fn reclaim(&self, leases: &[Lease]) -> Result<Report> {
        let node = self.engine.node;
        let mut errors = Errors::default();
        let dead = self.find_dead(leases, &mut errors);
        self.forget_flows(&dead)?;

        let mut report = Report::default();
        let started = Instant::now();
        for DeadLease { lease, proof } in dead {
            let is_late = self.adding.is_some() && started.elapsed() > LONGEST_IN_AN_ADD;
            if is_late && !report.freed.is_empty() {
                report.cut_short = true;
                break;
            }
            match errors.note(self.reclaim_one(lease)) {
                Some(Reclaimed::Gone) => {
                    self.report_freed(lease, proof);
                    report.freed.push(lease.ip);
                }
                Some(Reclaimed::Busy) => report.busy.extend(self.judge.tag(lease)),
                Some(Reclaimed::Kept) | None => {}
            }
        }
        if report.freed.is_empty() {
            errors.finish()?;
        } else {
            node.warn_on_error(errors.finish());
        }
        Ok(report)
    }

    /// One lease that is not dead keeps all the leases of its pod.
    fn find_dead<'l>(&self, leases: &'l [Lease], errors: &mut Errors) -> Vec<DeadLease<'l>> {
        let mut dead = Vec::new();
        let mut kept_holders = HashSet::new();
        for lease in leases {
            if let Some(Life::Dead(proof)) = errors.note(self.judge.life(lease)) {
                dead.push(DeadLease { lease, proof });
            } else {
                kept_holders.insert(&lease.holder);
            }
        }
        dead.retain(|dead| !kept_holders.contains(&dead.lease.holder));
        // Removing an empty file breaks the seal, which would slow down the removal of the others.
        dead.sort_by_key(|dead| dead.lease.holder.is_none());
        dead
    }

    /// This walks the kernel's whole table of flows, so it is done once for all the dead.
    fn forget_flows(&self, dead: &[DeadLease]) -> Result<()> {
        let mut addresses = Vec::new();
        for DeadLease { lease, .. } in dead {
            if lease.holder.is_some() {
                let tag = self.judge.tag(lease);
                let node = self.engine.node;
                addresses.extend(record::not_taken_over(node, tag.as_ref(), &[lease.ip]));
            }
        }
        let unheld = shared_addresses::not_held(self.engine.node, addresses, None);
        flows::forget_addresses(&unheld)
    }

    fn owner_of(&self, lease: &Lease) -> Option<Attachment> {
        lease.holder.as_ref()?.attachment(self.judge.network())
    }

    fn reclaim_one(&self, lease: &Lease) -> Result<Reclaimed> {
        let node = self.engine.node;
        // If the lease names nobody, or the attachment that is being added, only the file goes.
        if let Some(owner) = self.owner_of(lease)
            && Some(&Tag::of(&owner)) != self.adding
        {
            let Some(_lock) = Tag::of(&owner).try_lock(node)? else {
                return Ok(Reclaimed::Busy);
            };
            // Another call may have removed the lease since it was read.
            if Lease::read(self.store, lease.ip)?.as_ref() != Some(lease) {
                return Ok(Reclaimed::Gone);
            }
            if !self.has_successor(&owner)? {
                self.tear_down(&owner)?;
            } else if lease.witness == Witness::Missing {
                // Without a witness, nothing shows that the lease is not the successor's.
                return Ok(Reclaimed::Kept);
            }
        }
        if let Some(mut store) = Store::open(self.store, node.boot()?)? {
            store.release(std::slice::from_ref(lease))?;
            if lease.holder.is_none() {
                // The file may have been a running pod's.
                store.break_seal();
            }
        }
        Ok(Reclaimed::Gone)
    }

    /// Whether a pod that may live has used the dead one's names again.
    fn has_successor(&self, owner: &Attachment) -> Result<bool> {
        let node = self.engine.node;
        let tag = Tag::of(owner);
        let leases = match Store::open(self.store, node.boot()?)? {
            Some(store) => store.owned_by(owner)?,
            None => Vec::new(),
        };
        if tag.host_link(node)?.is_some() {
            return Ok(true);
        }
        if let Some(record) = Record::load(node, &tag)?
            && !liveness::of_record(node, &record).is_dead()
        {
            return Ok(true);
        }
        for lease in &leases {
            if !self.judge.life(lease)?.is_dead() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn tear_down(&self, owner: &Attachment) -> Result<()> {
        let mut teardown = Teardown::new(self.engine, owner, Reason::Dead);
        teardown.store = Some(self.store);
        teardown.all()?;
        // With no record, the teardown did not know of this file.
        if let Some(directory) = self.engine.node.container_files() {
            files::remove(&directory.join(&*owner.container))?;
        }
        Ok(())
    }

    fn report_freed(&self, lease: &Lease, proof: &str) {
        let from = match self.owner_of(lease) {
            Some(owner) => format!(" from container {:.12}", owner.container),
            None => String::new(),
        };
        let network = self.judge.network();
        let repair = format!("reclaimed {}{from} on {network}: {proof}", lease.ip);
        self.engine.node.report_repair(repair);
    }
}
