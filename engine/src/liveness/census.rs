//! Every address that any namespace on the node holds. This is the only evidence about pods that
//! left no witness, such as the reference's.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_ipam::Life;
use cleat_net::rtnl::Address;
use cleat_net::{Namespace, Rtnl, namespace};

use super::far_end::{FarEnd, unless_forbidden};
use super::suspect::Suspect;
use crate::node::Node;
use crate::record::{Tag, names};

#[derive(Debug, Default)]
pub struct Census {
    held: HashSet<IpAddr>,
    /// Addresses in namespaces that are not mounted and that no process runs in, each with its
    /// namespace's nsid. These namespaces may be about to go.
    unreferenced: HashMap<IpAddr, i32>,
    /// The name of a link to a pod whose addresses cannot be seen.
    pub unaccounted: Option<String>,
}

impl Census {
    pub fn take(node: &Node) -> Result<Census> {
        let mut census = Census::default();
        let own_addresses = node.rtnl()?.all_addresses()?;
        census.count(&own_addresses);
        // The links come first: listing them gives an nsid to every namespace at a far end.
        census.count_links(node, &own_addresses)?;
        let referenced = census.count_visible_namespaces(node)?;
        census.count_namespaces_by_nsid(node, &referenced)?;
        Ok(census)
    }

    fn count(&mut self, addresses: &[Address]) {
        for address in addresses {
            self.held.insert(address.network.ip());
        }
    }

    fn count_links(&mut self, node: &Node, own_addresses: &[Address]) -> Result<()> {
        // A veth with a subnet of its own is an uplink, as on a node that is itself a container.
        let uplinks: HashSet<u32> = own_addresses
            .iter()
            .filter(|address| address.global && Cidr(address.network).host_bits() > 0)
            .map(|address| address.link)
            .collect();
        for link in node.rtnl()?.links()? {
            if Tag::of_link(&link).is_some() {
                // A pod of ours holds its addresses even if its runtime took them off the
                // interface. An nsid of -1 says that its namespace is being destroyed.
                if link.peer_nsid != Some(-1) {
                    self.held.extend(names::claimed_by(&link));
                }
            } else if !uplinks.contains(&link.index)
                && FarEnd::of(node, &link)? == FarEnd::Pod(Vec::new())
            {
                self.unaccounted = Some(link.name);
            }
        }
        Ok(())
    }

    /// Goes through the namespaces that are mounted or that a process runs in. Counts those that
    /// have no nsid, and returns the nsids of the others.
    fn count_visible_namespaces(&mut self, node: &Node) -> Result<HashSet<i32>> {
        let mut nsids = HashSet::new();
        for path in namespace::visible()? {
            let Some(namespace) = Namespace::open(&path)? else {
                continue;
            };
            if let Some(nsid) = node.rtnl()?.nsid_of(&namespace)? {
                nsids.insert(nsid);
                continue;
            }
            let answer = Rtnl::inside(&namespace).and_then(|rtnl| rtnl.all_addresses());
            if let Some(addresses) = unless_forbidden(node, answer)? {
                self.count(&addresses);
            }
        }
        Ok(nsids)
    }

    fn count_namespaces_by_nsid(&mut self, node: &Node, referenced: &HashSet<i32>) -> Result<()> {
        let rtnl = node.rtnl()?;
        for nsid in rtnl.nsids()? {
            let Some(Some(addresses)) = unless_forbidden(node, rtnl.addresses_in(nsid))? else {
                continue;
            };
            self.count(&addresses);
            if !referenced.contains(&nsid) {
                for address in addresses {
                    self.unreferenced.insert(address.network.ip(), nsid);
                }
            }
        }
        Ok(())
    }

    /// The life of whichever pod was given `ip`.
    pub fn judge(&self, ip: IpAddr) -> Life {
        if self.held.contains(&ip) {
            Life::Alive
        } else if self.unaccounted.is_some() {
            Life::Unknown("it has no witness, and some pod's link shows no address")
        } else {
            Life::Dead("no namespace on the node holds its address")
        }
    }

    /// The nsid of the namespace that holds `ip`, if nothing visible keeps that namespace alive.
    pub fn unreferenced_holder(&self, ip: IpAddr) -> Option<i32> {
        self.unreferenced.get(&ip).copied()
    }

    /// The pod that holds `ip`, if it may be about to go.
    pub fn suspect(&self, ip: IpAddr) -> Option<Suspect> {
        self.unreferenced_holder(ip).map(Suspect::of_namespace)
    }
}
