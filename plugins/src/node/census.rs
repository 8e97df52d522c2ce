//! Every address that any namespace on the node holds: the only evidence about pods that left no witness.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_ipam::Life;
use cleat_net::rtnl::Link;
use cleat_net::{Errno, Namespace, Rtnl, Tolerate, namespace};

use super::Node;
use crate::attachment::{Tag, claim};

/// What lies at the other end of a link.
#[derive(Clone, Debug, PartialEq)]
pub enum FarEnd {
    /// It is no veth into a namespace in which a plugin could have put a pod.
    NoPod,
    /// A namespace that the kernel is destroying.
    Dying,
    /// The global addresses of a pod's interface. VM and gVisor runtimes take them off it.
    Pod(Vec<Cidr>),
}

impl FarEnd {
    pub fn of(node: &Node, link: &Link) -> Result<FarEnd> {
        let Some(nsid) = link.peer_nsid.filter(|_| link.is_veth()) else {
            return Ok(FarEnd::NoPod);
        };
        let asked = if nsid < 0 {
            Ok(None)
        } else {
            node.rtnl()?.addresses_in(nsid)
        };
        let Some(addresses) = within_reach(node, asked)? else {
            return Ok(FarEnd::NoPod);
        };
        Ok(addresses.map_or(FarEnd::Dying, |addresses| {
            let own = addresses
                .iter()
                .filter(|address| address.global && Some(address.link) == link.peer);
            FarEnd::Pod(own.map(|address| Cidr(address.network)).collect())
        }))
    }
}

/// `None` for a namespace that even the node's root may not look into: on a node that is an unprivileged
/// container, or under rootless podman, the machine's own. For a lesser user that stays an error.
fn within_reach<T>(node: &Node, answer: std::io::Result<T>) -> Result<Option<T>> {
    match answer.tolerate(&[Errno::EACCES, Errno::EPERM])? {
        None => Ok(node.rtnl()?.require_privilege().map(|()| None)?),
        answer => Ok(answer),
    }
}

#[derive(Debug, Default)]
pub struct Census {
    held: HashSet<IpAddr>,
    /// Addresses in namespaces that are neither mounted nor run in, by nsid. These may be about to go.
    unreferenced: HashMap<IpAddr, i32>,
    /// A pod link whose address cannot be seen.
    pub unaccounted: Option<String>,
}

impl Census {
    pub fn take(node: &Node) -> Result<Census> {
        let (rtnl, mut census) = (node.rtnl()?, Census::default());
        let own = rtnl.addresses(0)?;
        census
            .held
            .extend(own.iter().map(|address| address.network.ip()));
        // A veth with a subnet of its own is an uplink, as in a node that is itself a container.
        let uplinks: HashSet<u32> = own
            .iter()
            .filter(|it| it.global && Cidr(it.network).host_bits() > 0)
            .map(|it| it.link)
            .collect();
        // Listing the links gives an nsid to every namespace at the far end of one.
        for link in rtnl.links()? {
            let claimed = claim::held_by(&link);
            let accounted = Tag::of_link(&link).is_some() || uplinks.contains(&link.index);
            if !accounted && FarEnd::of(node, &link)? == FarEnd::Pod(Vec::new()) {
                census.unaccounted = Some(link.name.clone());
            }
            // A pod of ours holds its addresses even if its runtime took them off the interface.
            census.held.extend(
                claimed
                    .into_iter()
                    .filter(|_| Tag::of_link(&link).is_some() && link.peer_nsid != Some(-1)),
            );
        }
        let mut referenced = HashSet::new();
        for path in namespace::visible()? {
            let Some(namespace) = Namespace::open(&path)? else {
                continue;
            };
            match rtnl.nsid_of(&namespace)? {
                Some(nsid) => drop(referenced.insert(nsid)),
                None => {
                    let addresses = within_reach(
                        node,
                        Rtnl::inside(&namespace).and_then(|rtnl| rtnl.addresses(0)),
                    )?;
                    census.held.extend(
                        addresses
                            .iter()
                            .flatten()
                            .map(|address| address.network.ip()),
                    );
                }
            }
        }
        for nsid in rtnl.nsids()? {
            let addresses = within_reach(node, rtnl.addresses_in(nsid))?
                .flatten()
                .unwrap_or_default();
            census
                .held
                .extend(addresses.iter().map(|address| address.network.ip()));
            if !referenced.contains(&nsid) {
                census
                    .unreferenced
                    .extend(addresses.iter().map(|address| (address.network.ip(), nsid)));
            }
        }
        Ok(census)
    }

    /// The life of whichever pod was given `ip`.
    pub fn judge(&self, ip: IpAddr) -> Life {
        match (self.held.contains(&ip), &self.unaccounted) {
            (true, _) => Life::Alive,
            (false, Some(_)) => {
                Life::Unknown("it has no witness, and some pod's link shows no address")
            }
            (false, None) => Life::Dead("no namespace on the node holds its address"),
        }
    }

    /// The nsid of the namespace that holds `ip`, if nothing visible keeps that namespace alive.
    pub fn fading(&self, ip: IpAddr) -> Option<i32> {
        self.unreferenced.get(&ip).copied()
    }
}
