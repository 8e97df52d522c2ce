//! Addresses that are in use although the store has no lease for them.
//!
//! The kernel outranks the store. When a store is new, lost or changed by someone else, the pods
//! are asked what they hold. Those of ours get their leases again. The addresses of the others go
//! on the store's list of unleased addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use cleat_cni::{Error, NetworkName, Result};
use cleat_ipam::HostLocal;
use cleat_ipam::leases::{Lease, Store};
use cleat_ipam::witness::Witness;
use cleat_net::rtnl::{Link, Route};

use crate::claims::Segment;
use crate::health::lost_leases;
use crate::liveness::{FarEnd, Holder, Holders, Sighting, Suspect, inside};
use crate::node::Node;
use crate::record::{Record, names};

/// A `local` route can make a whole range the node's own, and an IPv6 range has no end.
const MOST_OF_THE_NODES_OWN: usize = 1024;

/// The ranges that a call allocates from.
#[derive(Clone, Copy)]
pub struct Ranges<'a> {
    pub node: &'a Node,
    pub network: &'a NetworkName,
    pub config: &'a HostLocal,
    /// Where the new pod claims its addresses, if it has a host link of ours.
    pub segment: Option<Segment>,
}

impl Ranges<'_> {
    fn contain(self, ip: IpAddr) -> bool {
        self.config.ranges().any(|range| range.contains(ip))
    }

    /// Writes the lost leases of our own pods again, and returns what the other pods hold.
    pub fn recover(self, store: &mut Store) -> Result<BTreeSet<IpAddr>> {
        let links = self.node.rtnl()?.links()?;
        for link in &links {
            self.restore_leases(store, link)?;
        }
        if self.segment.is_none() {
            inside::meet_childrens_pods(self.node)?;
            lost_leases::restore_for_pod_links(self.node, store, &self.config.directory)?;
        }
        let mut unleased = BTreeSet::new();
        for (ip, holder) in Holders::find(self.node, &links)?.0 {
            if self.may_be_of_this_network(ip, &holder)? && !self.is_leased_to(ip, &holder)? {
                unleased.insert(ip);
            }
        }
        Ok(unleased)
    }

    fn may_be_of_this_network(self, ip: IpAddr, holder: &Holder) -> Result<bool> {
        // Networks on different bridges, or in different VLANs, may share a subnet.
        if let Some(segment) = self.segment
            && holder.is_bridged
        {
            return Ok(segment.holder(self.node, ip)?.is_some());
        }
        let mut ranges = self.config.ranges();
        if ranges.any(|range| range.subnet.contains(ip)) {
            return Ok(true);
        }
        // Another config may give this network another subnet. Only a stamped pod can be of that.
        let stamp = self.node.rtnl()?.stamp_of(holder.nsid)?;
        Ok(stamp.is_some() && !self.is_leased_by_another_network(ip))
    }

    /// Whether there is a lease of `ip` that is not known to be another pod's.
    fn is_leased_to(self, ip: IpAddr, holder: &Holder) -> Result<bool> {
        let Some(lease) = Lease::read(&self.config.directory, ip)? else {
            return Ok(false);
        };
        match lease.witness {
            Witness::Pod {
                namespace: Some(namespace),
                ..
            } => Ok(namespace.nsid == holder.nsid),
            _ => Ok(lease.holder.is_some()),
        }
    }

    fn restore_leases(self, store: &mut Store, link: &Link) -> Result<()> {
        let node = self.node;
        let (Some(owner), Some(nsid)) = (names::owner_of(link), link.peer_nsid) else {
            return Ok(());
        };
        if owner.network != *self.network || nsid < 0 {
            return Ok(());
        }
        let mut lost = Vec::new();
        for ip in names::claimed_by(link) {
            if self.contain(ip) && !store.is_leased(ip)? {
                lost.push(ip);
            }
        }
        if lost.is_empty() {
            return Ok(());
        }
        let record = Record::of_link(node, link)?;
        // The pod's DEL would not look in this store.
        if let Some(record) = &record
            && record.store.as_ref() != Some(&self.config.directory)
        {
            return Ok(());
        }
        let sighting = Sighting {
            nsid,
            stamp: node.rtnl()?.stamp_of(nsid)?,
            has_host_link: true,
            has_pod_name: record.is_some_and(|record| record.pod.is_some()),
        };
        store.restore(&lost, &owner, &sighting.witness(node)?)?;
        let container = &owner.container;
        node.report_repair(format!(
            "wrote the lost lease of container {container:.12} again"
        ));
        Ok(())
    }

    fn is_leased_by_another_network(self, ip: IpAddr) -> bool {
        !Lease::in_other_networks(&self.config.directory, ip).is_empty()
    }
}

/// One search for a free address, which asks the kernel about each that has no lease.
pub struct Search<'a> {
    ranges: Ranges<'a>,
    /// The store's list of unleased addresses, without those that have turned out to be free.
    listed: BTreeSet<IpAddr>,
    /// Read when the search first meets a listed address.
    holders: Option<Holders>,
    /// The pods that were in the way, and may be about to go.
    pub suspects: Vec<Suspect>,
    /// The host links that were in the way.
    pub claimants: Vec<Link>,
    of_the_nodes_own: usize,
}

impl<'a> Search<'a> {
    pub fn new(ranges: Ranges<'a>, store: Option<&Store>) -> Result<Search<'a>> {
        Ok(Search {
            ranges,
            listed: store.map(Store::unleased).transpose()?.unwrap_or_default(),
            holders: None,
            suspects: Vec::new(),
            claimants: Vec::new(),
            of_the_nodes_own: 0,
        })
    }

    pub fn is_in_use(&mut self, ip: IpAddr) -> Result<bool> {
        let node = self.ranges.node;
        if let Some(segment) = self.ranges.segment {
            if let Some(link) = segment.holder(node, ip)? {
                self.claimants.push(link);
                return Ok(true);
            }
            if segment.is_the_nodes(node, ip)? {
                self.count_as_the_nodes(ip)?;
                return Ok(true);
            }
            return self.is_listed_and_held(ip);
        }
        if self.is_listed_and_held(ip)? {
            return Ok(true);
        }
        // This comes last, since the holder may have begun to die at any moment before.
        let Some(link) = dying_link_to(node, ip)? else {
            return Ok(false);
        };
        self.claimants.push(link);
        Ok(true)
    }

    fn is_listed_and_held(&mut self, ip: IpAddr) -> Result<bool> {
        let node = self.ranges.node;
        if !self.listed.contains(&ip) {
            return Ok(false);
        }
        // The holder's network may be this one under a former name, or an unconnected one with the
        // same subnet. Whoever asks for this very address is taken to know which.
        let is_requested = self.ranges.config.requested.contains(&Some(ip));
        if is_requested && self.ranges.is_leased_by_another_network(ip) {
            return Ok(false);
        }
        if self.holders.is_none() {
            let holders = Holders::find(node, &node.rtnl()?.links()?)?;
            self.listed.retain(|ip| holders.0.contains_key(ip));
            self.holders = Some(holders);
        }
        let holder = self.holders.as_ref().and_then(|holders| holders.0.get(&ip));
        self.suspects.extend(holder.map(|holder| holder.suspect()));
        Ok(holder.is_some())
    }

    fn count_as_the_nodes(&mut self, ip: IpAddr) -> Result<()> {
        self.of_the_nodes_own += 1;
        if self.of_the_nodes_own <= MOST_OF_THE_NODES_OWN {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "the node takes {ip} and the addresses before it for its own, as with a `local` route \
             over the range; remove that route, or use another range"
        )))
    }

    /// Takes the addresses that nobody holds any more off the store's list.
    pub fn update(&self, store: &mut Store) -> Result<()> {
        if self.holders.is_some() {
            store.set_unleased(&self.listed)?;
        }
        Ok(())
    }
}

/// A pod's host link, and the node's route through that, outlast its namespace for a moment. Another
/// vendor's plugin would take that route for its own, and the new pod would be left with none.
fn dying_link_to(node: &Node, ip: IpAddr) -> Result<Option<Link>> {
    let rtnl = node.rtnl()?;
    let is_direct = |route: &Route| route.gateway.is_none() && !route.local;
    let Some(route) = rtnl.route_to(ip)?.filter(is_direct) else {
        return Ok(None);
    };
    // A caller with no right to look at pods has none.
    let is_dying = |link: &Link| FarEnd::of(node, link) == Ok(FarEnd::Dying);
    Ok(rtnl.link_at(route.link)?.filter(is_dying))
}
