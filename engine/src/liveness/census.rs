//! Every address that any namespace on the node holds. This is the only evidence about pods that
//! left no witness, such as the reference's, and it outranks every sign of death but the end of
//! our own host link.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use cleat_cni::{Cidr, Result};
use cleat_ipam::Life;
use cleat_net::rtnl::{Address, Link};
use cleat_net::{Namespace, Rtnl, namespace};

use super::far_end::{FarEnd, unless_forbidden};
use super::suspect::Suspect;
use crate::node::Node;
use crate::record::{Tag, names};

const UNTIL_ADDRESSED: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Census {
    held: HashSet<IpAddr>,
    /// Addresses on links that lead to a namespace other than this node's. They are the pods of
    /// another node on the same machine, such as a container.
    held_on_other_nodes: HashSet<IpAddr>,
    /// The pods on this node that hold or claim each address, by nsid. `None` is one that has none.
    holders: HashMap<IpAddr, Vec<Option<i32>>>,
    /// The addresses that host links of ours claim.
    claimed: HashSet<IpAddr>,
    /// The addresses that the node has a host route to, each with the index of the route's link.
    routed: HashMap<IpAddr, u32>,
    /// The nsids of the namespaces that are mounted or that a process runs in.
    referenced: HashSet<i32>,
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
        census.count_visible_namespaces(node)?;
        census.count_namespaces_by_nsid(node)?;
        for route in node.rtnl()?.routes()? {
            if Cidr(route.destination).host_bits() == 0 && !route.local {
                census.routed.insert(route.destination.ip(), route.link);
            }
        }
        Ok(census)
    }

    /// Waits a little for the unaccounted link to show an address or to go, as it does if another
    /// vendor's ADD has only just made it. Returns whether it did.
    pub fn await_account(&self, node: &Node) -> Result<bool> {
        let Some(name) = &self.unaccounted else {
            return Ok(false);
        };
        let rtnl = node.rtnl()?;
        let is_blank = |link: &Link| FarEnd::of(node, link) == Ok(FarEnd::Pod(Vec::new()));
        Ok(rtnl.wait_until(UNTIL_ADDRESSED, || {
            Ok(!rtnl.link(name)?.is_some_and(|it| is_blank(&it)))
        })?)
    }

    fn count(&mut self, addresses: &[Address]) {
        for address in addresses {
            self.held.insert(address.network.ip());
        }
    }

    fn note_holder(&mut self, ip: IpAddr, nsid: Option<i32>) {
        let holders = self.holders.entry(ip).or_default();
        if nsid.is_none() || !holders.contains(&nsid) {
            holders.push(nsid);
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
                    for ip in names::claimed_by(&link) {
                        self.claimed.insert(ip);
                        self.note_holder(ip, link.peer_nsid);
                    }
                }
            } else if !uplinks.contains(&link.index)
                && !Tag::is_awaited_by(&link)
                && FarEnd::of(node, &link)? == FarEnd::Pod(Vec::new())
            {
                self.unaccounted = Some(link.name);
            }
        }
        Ok(())
    }

    /// Goes through the namespaces that are mounted or that a process runs in. Counts those that
    /// have no nsid, and notes the nsids of the others.
    fn count_visible_namespaces(&mut self, node: &Node) -> Result<()> {
        let own = Namespace::own()?;
        for path in namespace::visible()? {
            let Some(namespace) = unless_forbidden(node, Namespace::open(&path))?.flatten() else {
                continue;
            };
            match node.rtnl()?.nsid_of(&namespace)? {
                Some(nsid) => {
                    self.referenced.insert(nsid);
                }
                None => {
                    unless_forbidden(node, self.count_inside(&namespace, &own))?;
                }
            }
        }
        Ok(())
    }

    fn count_inside(&mut self, namespace: &Namespace, own: &Namespace) -> io::Result<()> {
        let rtnl = Rtnl::inside(namespace)?;
        for address in rtnl.all_addresses()? {
            // Asking for the link gives an nsid to the namespace that it leads to.
            let leads_to = rtnl.link_at(address.link)?.and_then(|link| link.peer_nsid);
            if leads_to.is_some() && leads_to != rtnl.nsid_of(own)? {
                self.held_on_other_nodes.insert(address.network.ip());
            } else {
                self.held.insert(address.network.ip());
                self.note_holder(address.network.ip(), None);
            }
        }
        Ok(())
    }

    fn count_namespaces_by_nsid(&mut self, node: &Node) -> Result<()> {
        let rtnl = node.rtnl()?;
        for nsid in rtnl.nsids()? {
            let Some(Some(addresses)) = unless_forbidden(node, rtnl.addresses_in(nsid))? else {
                continue;
            };
            self.count(&addresses);
            for address in &addresses {
                self.note_holder(address.network.ip(), Some(nsid));
            }
            if !self.referenced.contains(&nsid) {
                for address in addresses {
                    self.unreferenced.insert(address.network.ip(), nsid);
                }
            }
        }
        Ok(())
    }

    /// Whether any namespace that can be seen holds `ip`.
    pub fn finds(&self, ip: IpAddr) -> bool {
        self.finds_on_this_node(ip) || self.held_on_other_nodes.contains(&ip)
    }

    pub fn finds_on_this_node(&self, ip: IpAddr) -> bool {
        self.held.contains(&ip) || self.is_claimed(ip)
    }

    /// Whether several namespaces hold `ip`, as pods on unconnected networks may.
    pub fn finds_twins(&self, ip: IpAddr) -> bool {
        self.holders.get(&ip).is_some_and(|all| all.len() > 1)
    }

    /// Whether a namespace holds `ip` that has none of these nsids.
    pub fn finds_outside(&self, ip: IpAddr, nsids: &[i32]) -> bool {
        let mut holders = self.holders.get(&ip).into_iter().flatten();
        holders.any(|holder| holder.is_none_or(|nsid| !nsids.contains(&nsid)))
    }

    /// Whether a pod of ours holds `ip`.
    pub fn is_claimed(&self, ip: IpAddr) -> bool {
        self.claimed.contains(&ip)
    }

    /// The index of the link through which the node has a host route to `ip`.
    pub fn host_route_to(&self, ip: IpAddr) -> Option<u32> {
        self.routed.get(&ip).copied()
    }

    /// Whether the namespace with this nsid is mounted, or a process runs in it.
    pub fn is_referenced(&self, nsid: i32) -> bool {
        self.referenced.contains(&nsid)
    }

    /// The life of whichever pod was given `ip`.
    pub fn judge(&self, ip: IpAddr) -> Life {
        if self.finds(ip) {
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
