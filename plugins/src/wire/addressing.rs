//! Getting a pod's addresses from its IPAM, and making sure that no other pod holds them.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{Call, Error, Outcome, Result, Verb, json};

use cleat_ipam::{HostLocal, Origin, config};
use cleat_net::rtnl::Link;

use super::Wiring;
use crate::attachment::claim::{self, Segment};
use crate::attachment::life::{self, Fading, Judge};
use crate::attachment::{Record, Tag, reclaim};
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
        Ok(delegate.filter(|delegate| !matches!(delegate, Delegate::BuiltIn(plugin) if plugin.name == host_local::PLUGIN.name)))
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
        if let Ipam::Other(delegate, _) = self { Some(delegate) } else { None }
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
                Allocation { node, config, owner, origin, wired: Some(Wired { link, segment }) }.run()?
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
        outcome.ips.iter().try_for_each(|ip| self.claim(link, segment, ip.address.ip()))?;
        Ok(Outcome { interfaces: Vec::new(), ..outcome })
    }

    /// Another program's host-local cannot reclaim, so we do it in its store. Returns whether anything went.
    fn reclaim_from(&self, directory: Option<&Path>) -> Result<bool> {
        let (node, network) = (self.node, &self.record.owner.network);
        let Some(directory) = directory.filter(|_| node.settings.reclaim) else { return Ok(false) };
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
        let node = self.node;
        while !segment.claim(node, link, ip)? {
            let Some(holder) = segment.holder(node, ip)? else { continue };
            // The same address twice in one answer, or a pod that is only just gone.
            if holder.index == link.index {
                break;
            }
            if !Fading::await_any(node, Fading::of_link(node, &holder)?.as_slice())? {
                let record = Tag::of_link(&holder).map(|tag| Record::load(node, &tag)).transpose()?.flatten();
                let who =
                    record.map_or(format!("the pod behind {}", holder.name), |record| record.describe());
                return Err(Error::conflict(format!(
                    "the address {ip} is held by {who}; stop that, or have the IPAM give another"
                )));
            }
        }
        Ok(())
    }
}
