//! Leasing addresses from a store, and reclaiming the dead pods that are in the way.

use std::net::IpAddr;
use std::thread;

use cleat_cni::{Attachment, Code, Dns, Error, IpConfig, Outcome, Result};
use cleat_ipam::leases::{Lease, Store};
use cleat_ipam::witness::Witness;
use cleat_ipam::{Blocked, HostLocal, resolv};
use cleat_net::rtnl::Link;

use super::unleased::{Ranges, Search};
use super::{frontier, stand_ins};
use crate::claims::{self, Examine, Segment};
use crate::driver::HostEnd;
use crate::liveness::{self, LeaseJudge, Suspect, Unwitnessed, in_flight};
use crate::plugin::Engine;
use crate::record::{self, Parts, Record, Tag};
use crate::rules::{self, flows, shared_addresses};
use crate::teardown::reclaim_leases::{Pass, Report};

/// Other calls may take the addresses that this one frees, so it tries several times.
const ATTEMPTS: usize = 50;

pub struct Allocation<'a> {
    pub engine: Engine<'a>,
    pub config: &'a HostLocal,
    pub owner: &'a Attachment,
    /// What the leases are to say about the pod.
    pub witness: Witness,
    pub interface: PodLink<'a>,
}

/// The interface that is to get the addresses. If it is ours, the caller holds the attachment's lock.
#[derive(Clone, Copy)]
pub enum PodLink<'a> {
    /// Another vendor's plugin makes it, or there is none.
    Foreign,
    /// We made it, with a host link.
    Veth(&'a HostEnd),
    /// We made it, with no end on the node. The function says whether an address is taken on its LAN.
    InPod(&'a dyn Fn(IpAddr) -> Result<bool>),
}

impl<'a> PodLink<'a> {
    pub(super) fn host_end(self) -> Option<&'a HostEnd> {
        match self {
            PodLink::Veth(host_end) => Some(host_end),
            PodLink::Foreign | PodLink::InPod(_) => None,
        }
    }

    /// The index of the bridge of which its host link is a port.
    pub(super) fn bridge(self) -> Option<u32> {
        self.host_end()?.link.master
    }

    fn is_ours(self) -> bool {
        !matches!(self, PodLink::Foreign)
    }

    /// What can be proved about the network's leases that have no witness.
    pub(super) fn unwitnessed(self) -> Unwitnessed {
        match self {
            PodLink::Foreign => Unwitnessed::Keep,
            PodLink::Veth(_) => Unwitnessed::JudgeByCensus,
            PodLink::InPod(_) => Unwitnessed::JudgeByWholeCensus,
        }
    }

    fn finds_taken(self, ip: IpAddr) -> Result<bool> {
        match self {
            PodLink::InPod(is_taken) => is_taken(ip),
            PodLink::Foreign | PodLink::Veth(_) => Ok(false),
        }
    }
}

enum Attempt {
    Leased(Vec<IpConfig>),
    Failed(Obstacle),
}

/// Why an attempt failed, with what it saw under the store's lock.
struct Obstacle {
    blocked: Blocked,
    /// The owner's leases if it has some already, and otherwise all.
    leases: Vec<Lease>,
    /// Host links that claim an address which has no lease.
    claimants: Vec<Link>,
    /// Other pods that hold such an address.
    suspects: Vec<Suspect>,
}

impl Allocation<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let dns = match &self.config.resolv_conf {
            Some(path) => resolv::read(path)?,
            None => Dns::default(),
        };
        for _ in 0..ATTEMPTS {
            match self.attempt()? {
                Attempt::Leased(ips) => {
                    self.engine.node.note_change();
                    return Ok(Outcome {
                        interfaces: Vec::new(),
                        ips,
                        routes: self.config.routes.clone(),
                        dns,
                    });
                }
                Attempt::Failed(obstacle) => {
                    if !self.make_room(&obstacle)? {
                        return Err(self.refusal(&obstacle));
                    }
                }
            }
        }
        Err(Error::new(
            Code::TRY_AGAIN,
            "other calls keep taking the addresses that this one frees; try again",
        ))
    }

    fn attempt(&self) -> Result<Attempt> {
        let mut store = self.lock_and_index_store()?;
        let mut search = Search::new(self.ranges(), Some(&store))?;
        let is_in_use = |ip| Ok(search.is_in_use(ip)? || self.is_to_be_passed_over(ip)?);
        let allocated = cleat_ipam::allocate(
            &mut store,
            self.config,
            self.owner,
            &self.witness,
            is_in_use,
        )?;
        self.engine.node.warn_on_error(search.update(&mut store));
        let blocked = match allocated {
            Ok(ips) => {
                if let Some(bridge) = self.interface.bridge() {
                    frontier::advance(self.engine.node, bridge, &self.config.directory, &ips)?;
                }
                return Ok(Attempt::Leased(ips));
            }
            Err(blocked) => blocked,
        };
        let leases = match blocked {
            Blocked::Repeated(_) => store.owned_by(self.owner)?,
            Blocked::Full(_) | Blocked::Taken(_) => Lease::list(&self.config.directory)?,
        };
        Ok(Attempt::Failed(Obstacle {
            blocked,
            leases,
            claimants: search.claimants,
            suspects: search.suspects,
        }))
    }

    /// An address that the caller has asked for is not passed over. If it is taken, the driver
    /// waits for its holder to die, or names it.
    fn is_to_be_passed_over(&self, ip: IpAddr) -> Result<bool> {
        let is_requested = self.config.requested.contains(&Some(ip));
        Ok(!is_requested && self.interface.finds_taken(ip)?)
    }

    fn ranges(&self) -> Ranges<'_> {
        Ranges {
            node: self.engine.node,
            network: &self.owner.network,
            config: self.config,
            segment: self.interface.host_end().map(|host_end| host_end.segment),
        }
    }

    fn lock_store(&self) -> Result<Store> {
        Store::create(&self.config.directory, self.engine.node.boot()?)
    }

    /// After a reboot, a kill or another writer, the store's index is out of date. Then this reads
    /// all the leases, and reclaims the dead among them.
    fn lock_and_index_store(&self) -> Result<Store> {
        let node = self.engine.node;
        let mut store = self.lock_store()?;
        if self.may_miss_a_stand_in(&store) {
            node.warn_on_error(stand_ins::notice(node, &self.config.directory, &mut store));
        }
        self.claim_for_foreign_pods(&store)?;
        if store.is_indexed() {
            return Ok(store);
        }
        if let Some(bridge) = self.interface.bridge() {
            frontier::doubt(node, bridge)?;
        }
        let leases = self.reindex(&mut store)?;
        if leases.is_empty() || !node.settings.reclaim {
            return Ok(store);
        }

        // A teardown takes the store's lock itself.
        drop(store);
        // Leases without a witness are judged only when they are in the way.
        let judge = LeaseJudge::new(node, &self.owner.network, Unwitnessed::Keep);
        node.warn_on_error(self.reclaim(&judge, &leases));
        let mut store = self.lock_store()?;
        if !store.is_indexed() {
            self.reindex(&mut store)?;
        }
        Ok(store)
    }

    /// A pod with a host link is protected by its claims, so its ADD only reports a store that is new.
    /// A caller with no pod may have no state directory.
    fn may_miss_a_stand_in(&self, store: &Store) -> bool {
        if self.interface.host_end().is_some() {
            return !store.is_indexed();
        }
        matches!(
            self.witness,
            Witness::Pod {
                namespace: Some(_),
                ..
            }
        )
    }

    fn claim_for_foreign_pods(&self, store: &Store) -> Result<()> {
        let Some(host_end) = self.interface.host_end() else {
            return Ok(());
        };
        let examine = if store.is_indexed() {
            Examine::NewLinks
        } else {
            Examine::AllLinks
        };
        claims::claim_for_foreign_pods(self.engine.node, &host_end.link, examine)
    }

    /// Makes the store agree with the running pods, and returns its leases.
    fn reindex(&self, store: &mut Store) -> Result<Vec<Lease>> {
        let unleased = match self.ranges().recover(store) {
            Ok(unleased) => unleased,
            // A caller that has no pod of ours may have no right to look at pods.
            Err(_) if !self.interface.is_ours() => Default::default(),
            Err(error) => return Err(error),
        };
        let leases = store.reindex()?;
        if !unleased.is_empty() {
            store.set_unleased(&unleased)?;
        }
        Ok(leases)
    }

    fn reclaim(&self, judge: &LeaseJudge, leases: &[Lease]) -> Result<Report> {
        let pass = Pass {
            engine: self.engine,
            judge,
            store: &self.config.directory,
            adding: Some(&Tag::of(self.owner)),
        };
        pass.reclaim(leases)
    }

    /// Returns whether another attempt is worth making.
    fn make_room(&self, obstacle: &Obstacle) -> Result<bool> {
        let node = self.engine.node;
        let judge = LeaseJudge::new(node, &self.owner.network, self.interface.unwitnessed());
        if matches!(obstacle.blocked, Blocked::Repeated(_)) && self.interface.is_ours() {
            return self.release_own_leases(&judge, &obstacle.leases);
        }
        if !node.settings.reclaim {
            return Ok(false);
        }

        let (unsettled, settled): (Vec<Lease>, Vec<Lease>) =
            (obstacle.leases.iter().cloned()).partition(|lease| self.is_unsettled(&judge, lease));
        let report = self.reclaim(&judge, &settled)?;
        let mut freed = report.freed.iter();
        if report.cut_short || freed.any(|ip| self.would_help(&obstacle.blocked, *ip)) {
            return Ok(true);
        }
        if let Some(busy) = report.busy.first() {
            // Wait for the call that is working on that dead pod.
            drop(busy.lock(node)?);
            return Ok(true);
        }

        let mut wanted = unsettled.iter();
        if let Some(lease) = wanted.find(|lease| self.would_help(&obstacle.blocked, lease.ip)) {
            thread::sleep(in_flight::time_to_settle(lease).unwrap_or_default());
            return Ok(true);
        }
        self.await_a_death(&judge, obstacle)
    }

    /// Whether the lease is so new that a routed pod may be about to get its address.
    fn is_unsettled(&self, judge: &LeaseJudge, lease: &Lease) -> bool {
        self.ranges().segment == Some(Segment::ROUTED)
            && in_flight::time_to_settle(lease).is_some()
            && judge.life(lease).is_ok_and(|life| life.is_dead())
    }

    /// Waits a little if a pod that is in the way may be on its way out. Returns whether one died.
    fn await_a_death(&self, judge: &LeaseJudge, obstacle: &Obstacle) -> Result<bool> {
        let node = self.engine.node;
        let mut suspects = obstacle.suspects.clone();
        for lease in &obstacle.leases {
            if self.would_help(&obstacle.blocked, lease.ip) {
                suspects.extend(judge.suspect(lease)?);
            }
        }
        for link in &obstacle.claimants {
            suspects.extend(Suspect::behind(node, link)?);
        }
        Suspect::await_a_death(node, &suspects)
    }

    /// Whether freeing `ip` would remove the obstacle.
    fn would_help(&self, blocked: &Blocked, ip: IpAddr) -> bool {
        match blocked {
            Blocked::Full(index) => {
                let set = self.config.sets.get(*index);
                set.is_some_and(|set| set.range_of(ip).is_some())
            }
            Blocked::Taken(requested) => ip == *requested,
            Blocked::Repeated(_) => true,
        }
    }

    /// Releases what an earlier pod of the same names left. Returns whether another attempt is
    /// worth making.
    fn release_own_leases(&self, judge: &LeaseJudge, leases: &[Lease]) -> Result<bool> {
        let node = self.engine.node;
        for lease in leases {
            if !self.is_of_an_earlier_pod(judge, lease)? {
                let suspect = judge.suspect_in_census(lease);
                return Suspect::await_a_death(node, suspect.as_slice());
            }
        }
        let leased: Vec<IpAddr> = leases.iter().map(|lease| lease.ip).collect();
        let addresses = record::not_taken_over(node, Some(&Tag::of(self.owner)), &leased);
        let named = Parts::ALL.without(Parts::FIREWALL);
        rules::remove_unrecorded(node, self.owner, None, named, &addresses)?;
        let unheld = shared_addresses::not_held(node, addresses, None);
        rules::remove_unrecorded(node, self.owner, None, Parts::FIREWALL, &unheld)?;
        flows::forget_addresses(&unheld)?;
        self.lock_store()?.release(leases)?;
        node.report_repair(format!(
            "replaced the lease of an earlier container {:.12}",
            self.owner.container
        ));
        Ok(true)
    }

    /// Whether a lease under the owner's names is known not to be that of a running pod.
    fn is_of_an_earlier_pod(&self, judge: &LeaseJudge, lease: &Lease) -> Result<bool> {
        let node = self.engine.node;
        // The host link has the same name for every pod of these names, and it is this ADD's now.
        if liveness::is_for_our_host_link(node, lease)? {
            return Ok(true);
        }
        if lease.witness == Witness::Missing {
            return Ok(node.settings.reclaim
                && judge.census()?.judge(lease.ip).is_dead()
                && judge.doubt_about(lease)?.is_none());
        }
        Ok(judge.life(lease)?.is_dead())
    }

    fn refusal(&self, obstacle: &Obstacle) -> Error {
        match obstacle.blocked {
            Blocked::Full(index) => range_is_full(self.config, index),
            Blocked::Repeated(ip) => Error::conflict(format!(
                "{ip} has been allocated to {} already, and duplicate allocation is not allowed; \
                 send DEL first",
                self.owner.container
            )),
            Blocked::Taken(ip) => Error::conflict(format!(
                "the requested IP address {ip} is not available: {} holds it; stop that, or \
                 request another",
                self.describe_holder(ip, &obstacle.leases)
            )),
        }
    }

    fn describe_holder(&self, ip: IpAddr, leases: &[Lease]) -> String {
        let lease = leases.iter().find(|lease| lease.ip == ip);
        let holder = lease.and_then(|lease| lease.holder.as_ref());
        let Some(owner) = holder.and_then(|holder| holder.attachment(&self.owner.network)) else {
            return "another pod".into();
        };
        match Record::load(self.engine.node, &Tag::of(&owner)) {
            Ok(Some(record)) => record.describe(),
            Ok(None) | Err(_) => format!("container {:.12}", owner.container),
        }
    }
}

/// The error for the range set with this index.
pub(super) fn range_is_full(config: &HostLocal, index: usize) -> Error {
    let set = config.sets.get(index);
    let ranges = set.map(ToString::to_string).unwrap_or_default();
    let problem = format!(
        "no IP addresses available in range set: {ranges:.200}; `cleat ls` shows who holds them, \
         or widen the range"
    );
    Error::new(Code::RANGE_FULL, problem)
}
