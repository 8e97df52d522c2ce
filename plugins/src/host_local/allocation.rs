//! Getting addresses from host-local's store, and clearing the dead out of the way.

use std::net::IpAddr;

use cleat_cni::{Attachment, Code, Error, Outcome, Result};
use cleat_ipam::store::{Lease, Store};
use cleat_ipam::{Blocked, HostLocal, Origin, resolv};
use cleat_net::rtnl::Link;

use crate::Node;
use crate::attachment::claim::{self, Segment};
use crate::attachment::life::{self, Fading, Judge};
use crate::attachment::{Record, Tag, reclaim};
use crate::rules::{self, Parts, flows};

/// Other calls may take what this one frees, so it tries several times.
const ATTEMPTS: usize = 50;

/// The caller is our bridge or ptp. It holds the attachment's lock, and has made its link.
#[derive(Clone, Copy)]
pub struct Wired<'a> {
    pub link: &'a Link,
    pub segment: Segment,
}

pub struct Allocation<'a> {
    pub node: &'a Node,
    pub config: &'a HostLocal,
    pub owner: &'a Attachment,
    pub origin: Origin,
    pub wired: Option<Wired<'a>>,
}

impl Allocation<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let dns = self
            .config
            .resolv_conf
            .as_deref()
            .map(resolv::read)
            .transpose()?
            .unwrap_or_default();
        for _ in 0..ATTEMPTS {
            let (mut store, mut unleased_holders) = (self.indexed_store()?, Vec::new());
            let in_use = |ip| {
                let Some(Wired { segment, .. }) = self.wired else {
                    return Ok(false);
                };
                let claimed = segment
                    .holder(self.node, ip)?
                    .map(|link| unleased_holders.push(link))
                    .is_some();
                Ok(claimed || segment.is_the_nodes(self.node, ip)?)
            };
            let blocked = match cleat_ipam::reserve(
                &mut store,
                self.config,
                self.owner,
                &self.origin,
                in_use,
            )? {
                Ok(ips) => {
                    self.node.changed();
                    return Ok(Outcome {
                        interfaces: Vec::new(),
                        ips,
                        routes: self.config.routes.clone(),
                        dns,
                    });
                }
                Err(blocked) => blocked,
            };
            let leases = match blocked {
                Blocked::Repeated(_) => store.owned_by(self.owner)?,
                _ => Lease::list(&self.config.directory)?,
            };
            drop(store);
            if !self.make_room(&blocked, &leases, &unleased_holders)? {
                return Err(self.refusal(&blocked, &leases));
            }
        }
        Err(Error::new(
            Code::TRY_AGAIN,
            "other calls keep taking the addresses that this one frees; try again",
        ))
    }

    /// Locks the store. After a reboot, a kill or another writer, first reads it all and reclaims the dead.
    fn indexed_store(&self) -> Result<Store> {
        let open = || Store::create(&self.config.directory, self.node.boot()?);
        let mut store = open()?;
        if let Some(wired) = self.wired {
            claim::adopt_foreign_pods(self.node, wired.link, !store.is_indexed())?;
        }
        if store.is_indexed() {
            return Ok(store);
        }
        let leases = store.reindex()?;
        if leases.is_empty() || !self.node.settings.reclaim {
            return Ok(store);
        }
        drop(store);
        // Leases without a witness are judged only when they are in the way.
        self.node
            .in_passing(self.reclaim(&Judge::new(self.node, &self.owner.network, false), &leases));
        let mut store = open()?;
        if !store.is_indexed() {
            store.reindex()?;
        }
        Ok(store)
    }

    fn reclaim(&self, judge: &Judge, leases: &[Lease]) -> Result<reclaim::Harvest> {
        reclaim::leases(
            self.node,
            judge,
            &self.config.directory,
            leases,
            Some(&Tag::of(self.owner)),
        )
    }

    /// Returns whether another attempt is worth making.
    fn make_room(
        &self,
        blocked: &Blocked,
        leases: &[Lease],
        unleased_holders: &[Link],
    ) -> Result<bool> {
        let judge = Judge::new(self.node, &self.owner.network, self.wired.is_some());
        let in_the_way = |ip: IpAddr| match blocked {
            Blocked::Full(set) => self
                .config
                .sets
                .get(*set)
                .is_some_and(|set| set.range_of(ip).is_some()),
            Blocked::Taken(taken) => ip == *taken,
            Blocked::Repeated(_) => true,
        };
        if matches!(blocked, Blocked::Repeated(_)) && self.wired.is_some() {
            return self.replace_own(&judge, leases);
        }
        if !self.node.settings.reclaim {
            return Ok(false);
        }
        let harvest = self.reclaim(&judge, leases)?;
        if harvest.cut_short || harvest.freed.iter().any(|ip| in_the_way(*ip)) {
            return Ok(true);
        }
        if let Some(busy) = harvest.busy.first() {
            return self.node.lock_attachment(busy).map(|_| true);
        }
        let mut fading = Vec::new();
        for lease in leases.iter().filter(|lease| in_the_way(lease.ip)) {
            fading.extend(judge.fading(lease)?);
        }
        for link in unleased_holders {
            fading.extend(Fading::of_link(self.node, link)?);
        }
        Fading::await_any(self.node, &fading)
    }

    /// Releases what an earlier pod of the same names left. The caller has seen that our link to it is gone.
    fn replace_own(&self, judge: &Judge, leases: &[Lease]) -> Result<bool> {
        for lease in leases {
            let dead = match &lease.origin {
                _ if life::is_from_here(self.node, lease)? => true,
                Origin::Foreign => {
                    self.node.settings.reclaim && judge.census()?.judge(lease.ip).is_dead()
                }
                _ => judge.life(lease)?.is_dead(),
            };
            if !dead {
                return Fading::await_any(self.node, judge.fading_in_census(lease).as_slice());
            }
        }
        let addresses = Record::still_with(
            self.node,
            Some(&Tag::of(self.owner)),
            leases.iter().map(|lease| lease.ip),
        );
        rules::remove_unrecorded(self.node, self.owner, None, Parts::ALL, &addresses)?;
        flows::forget_addresses(addresses)?;
        Store::create(&self.config.directory, self.node.boot()?)?.release(leases)?;
        self.node.repaired(format!(
            "replaced the lease of an earlier container {:.12}",
            self.owner.container
        ));
        Ok(true)
    }

    fn refusal(&self, blocked: &Blocked, leases: &[Lease]) -> Error {
        match blocked {
            Blocked::Full(set) => full(self.config, *set),
            Blocked::Repeated(ip) => Error::conflict(format!(
                "{ip} has been allocated to {} already, and duplicate allocation is not allowed; send DEL first",
                self.owner.container
            )),
            Blocked::Taken(ip) => {
                let owner = leases
                    .iter()
                    .find(|lease| lease.ip == *ip)
                    .and_then(|lease| lease.holder.as_ref()?.attachment(&self.owner.network));
                let described = |owner: Attachment| match Record::load(self.node, &Tag::of(&owner))
                {
                    Ok(Some(record)) => record.describe(),
                    _ => format!("container {:.12}", owner.container),
                };
                let holder = owner.map_or("another pod".into(), described);
                Error::conflict(format!(
                    "the requested IP address {ip} is not available: {holder} holds it; stop that, or request another"
                ))
            }
        }
    }
}

pub(super) fn full(config: &HostLocal, set: usize) -> Error {
    let ranges = config
        .sets
        .get(set)
        .map(ToString::to_string)
        .unwrap_or_default();
    Error::new(
        Code::RANGE_FULL,
        format!(
            "no IP addresses available in range set: {ranges:.200}; `cleat ls` shows who holds them, or widen the range"
        ),
    )
}
