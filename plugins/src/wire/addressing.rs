//! Getting a pod's addresses from its IPAM, and making sure that no other pod holds them.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{Call, Error, Outcome, Result, Verb, json};
use cleat_ipam::{HostLocal, Origin, config};
use cleat_net::rtnl::Link;

use super::Wiring;
use crate::attachment::claim::{self, Segment};
use crate::attachment::life::{self, Judge};
use crate::attachment::reclaim;
use crate::delegate::Delegate;
use crate::host_local::{self, Allocation, Wired};

pub enum Ipam {
    None,
    HostLocal(HostLocal),
    /// With the store's directory, if it is another program of host-local's name.
    Other(Delegate, Option<PathBuf>),
}

impl Ipam {
    pub fn read(call: &Call) -> Result<Ipam> {
        match (Ipam::name(call)?, Ipam::delegate_of(call)?) {
            (None, _) => Ok(Ipam::None),
            (_, None) => HostLocal::read(call).map(Ipam::HostLocal),
            (_, Some(delegate)) => Ok(Ipam::Other(delegate, Ipam::store_of(call))),
        }
    }

    pub(super) fn name(call: &Call) -> Result<Option<String>> {
        if json::get(&call.config, "ipam").is_some_and(|ipam| !ipam.is_object()) {
            return Err(Error::config("ipam", "expected an object, in { }"));
        }
        call.nested(&["ipam", "type"])
    }

    /// The IPAM to call, unless there is none or it is our own host-local.
    pub(super) fn delegate_of(call: &Call) -> Result<Option<Delegate>> {
        let delegate = Ipam::name(call)
            .ok()
            .flatten()
            .map(|name| Delegate::find("ipam.type", &name, &call.env.path))
            .transpose()?;
        let is_own =
            |it: &Delegate| matches!(it, Delegate::BuiltIn(plugin) if plugin.name == "host-local");
        Ok(delegate.filter(|delegate| !is_own(delegate)))
    }

    pub(super) fn store_of(call: &Call) -> Option<PathBuf> {
        Ipam::name(call)
            .ok()?
            .filter(|name| name == host_local::PLUGIN.name)
            .and_then(|_| config::directory(call).ok())
    }

    pub fn store(&self) -> Option<&Path> {
        match self {
            Ipam::None => None,
            Ipam::HostLocal(config) => Some(&config.directory),
            Ipam::Other(_, store) => store.as_deref(),
        }
    }

    pub(super) fn delegate(&self) -> Option<&Delegate> {
        if let Ipam::Other(delegate, _) = self {
            Some(delegate)
        } else {
            None
        }
    }
}

impl Wiring<'_> {
    /// Asks the IPAM, and claims its answer for `link`. With no IPAM the outcome is empty.
    pub fn get_addresses(&mut self, link: &Link, segment: Segment) -> Result<Outcome> {
        self.asked_ipam = true;
        let (node, owner) = (self.node, &self.record.owner);
        let outcome = match &self.ipam {
            Ipam::None => return Ok(Outcome::default()),
            Ipam::HostLocal(config) => {
                let origin = Origin::Pod(life::trace(node, self.record.nsid.unwrap_or_default())?);
                Allocation {
                    node,
                    config,
                    owner,
                    origin,
                    wired: Some(Wired { link, segment }),
                }
                .run()?
            }
            Ipam::Other(delegate, store) => {
                claim::adopt_foreign_pods(node, link, false)?;
                match delegate.run(node, self.call, Verb::Add) {
                    Err(_) if self.reclaim_from(store.as_deref())? => {
                        delegate.run(node, self.call, Verb::Add)
                    }
                    answered => answered,
                }?
            }
        };
        if outcome.ips.is_empty() {
            return Err(Error::config(
                "ipam",
                "the IPAM plugin returned no address; give it one to hand out",
            ));
        }
        outcome
            .ips
            .iter()
            .try_for_each(|ip| self.claim(link, segment, ip.address.ip()))?;
        Ok(Outcome {
            interfaces: Vec::new(),
            ..outcome
        })
    }

    /// Another program's host-local cannot reclaim, so we do it in its store. Returns whether anything went.
    fn reclaim_from(&self, directory: Option<&Path>) -> Result<bool> {
        let (node, network) = (self.node, &self.record.owner.network);
        let Some(directory) = directory.filter(|_| node.settings.reclaim) else {
            return Ok(false);
        };
        let leases = reclaim::locked_listing(node, directory)?;
        let harvest = reclaim::leases(
            node,
            &Judge::new(node, network, true),
            directory,
            &leases,
            Some(&self.record.tag()),
        )?;
        Ok(!harvest.freed.is_empty())
    }

    fn claim(&self, link: &Link, segment: Segment, ip: IpAddr) -> Result<()> {
        // An answer may hold the same address twice.
        while !segment.claim(self.node, link, ip)?
            && segment
                .holder(self.node, ip)?
                .is_none_or(|holder| holder.index != link.index)
        {
            segment.await_free(self.node, ip, link, "have the IPAM give another")?;
        }
        // A call that adds a gateway looks for claims under this lock, so one of the two sees the other.
        let bridge = self
            .record
            .wire
            .as_ref()
            .and_then(|wire| wire.bridge.as_deref());
        let _lock = bridge
            .map(|bridge| self.node.lock_bridge(bridge, false))
            .transpose()?;
        if segment.is_the_nodes(self.node, ip)? {
            return Err(Error::conflict(format!(
                "the address {ip} is the node's own; have the IPAM give another"
            )));
        }
        Ok(())
    }
}
