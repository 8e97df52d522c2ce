//! Getting a pod's addresses from its IPAM, and making sure that no other pod holds them.

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{Call, Error, Outcome, Result, Verb};

use super::allocation::{Allocation, PodLink};
use super::frontier;
use super::ipam::Ipam;
use crate::claims::{self, Examine};
use crate::driver::HostEnd;
use crate::liveness::{self, LeaseJudge};
use crate::node::Access;
use crate::plugin::{Delegate, Engine};
use crate::record::{Device, Record};
use crate::teardown::reclaim_leases::{self, Pass};

/// The caller holds the attachment's lock, and has made its device.
pub struct Request<'a> {
    pub engine: Engine<'a>,
    pub call: &'a Call,
    pub record: &'a Record,
    pub interface: PodLink<'a>,
}

impl Request<'_> {
    /// Asks the IPAM, and claims the addresses in its answer. With no IPAM the outcome is empty.
    pub fn ask(&self, ipam: &Ipam) -> Result<Outcome> {
        let mut outcome = match ipam {
            Ipam::None => return Ok(Outcome::default()),
            Ipam::Ranges(ranges) => {
                let allocation = Allocation {
                    engine: self.engine,
                    config: ranges,
                    owner: &self.record.owner,
                    witness: liveness::witness_for(self.engine.node, self.record)?,
                    interface: self.interface,
                };
                allocation.run()?
            }
            Ipam::Delegated { delegate, store } => self.delegate(delegate, store.as_deref())?,
        };
        if outcome.ips.is_empty() {
            let problem = "the IPAM plugin returned no address; give it one to hand out";
            return Err(Error::config("ipam", problem));
        }
        if let Some(host_end) = self.interface.host_end() {
            for ip in &outcome.ips {
                self.claim(host_end, ip.address.ip())?;
                self.refuse_the_nodes_own(host_end, ip.address.ip())?;
            }
        }
        outcome.interfaces.clear();
        Ok(outcome)
    }

    fn delegate(&self, delegate: &Delegate, store: Option<&Path>) -> Result<Outcome> {
        let node = self.engine.node;
        if let Some(host_end) = self.interface.host_end() {
            claims::claim_for_foreign_pods(node, &host_end.link, Examine::NewLinks)?;
        }
        if let Some(bridge) = self.interface.bridge() {
            frontier::end(node, bridge)?;
        }
        let answer = delegate.run(self.engine, self.call, Verb::Add);
        // Its range may be full of dead pods, which the reference's program does not reclaim.
        if answer.is_err()
            && node.settings.reclaim
            && let Some(store) = store
            && self.reclaim_from(store)?
        {
            return delegate.run(self.engine, self.call, Verb::Add);
        }
        answer
    }

    /// Returns whether any address was freed.
    fn reclaim_from(&self, store: &Path) -> Result<bool> {
        let node = self.engine.node;
        let leases = reclaim_leases::list_under_lock(node, store)?;
        let unwitnessed = self.interface.unwitnessed();
        let pass = Pass {
            engine: self.engine,
            judge: &LeaseJudge::new(node, &self.record.owner.network, unwitnessed),
            store,
            adding: Some(&self.record.tag()),
        };
        Ok(!pass.reclaim(&leases)?.freed.is_empty())
    }

    fn claim(&self, host_end: &HostEnd, ip: IpAddr) -> Result<()> {
        let node = self.engine.node;
        let HostEnd { link, segment } = host_end;
        while !segment.claim(node, link, ip)? {
            // The claim is our own if the answer holds the same address twice.
            let holder = segment.holder(node, ip)?;
            if holder.is_some_and(|holder| holder.index == link.index) {
                break;
            }
            segment.await_free(node, ip, link, "have the IPAM give another")?;
        }
        Ok(())
    }

    fn refuse_the_nodes_own(&self, host_end: &HostEnd, ip: IpAddr) -> Result<()> {
        let node = self.engine.node;
        // A call that adds a gateway to the bridge looks for claims under this lock. So either it
        // sees our claim, or we see its gateway.
        let _lock = match self.record.device.as_ref().and_then(Device::bridge) {
            Some(bridge) => Some(node.lock_ports_of(bridge, Access::Shared)?),
            None => None,
        };
        if host_end.segment.is_the_nodes(node, ip)? {
            return Err(Error::conflict(format!(
                "the address {ip} is the node's own; have the IPAM give another"
            )));
        }
        Ok(())
    }
}
