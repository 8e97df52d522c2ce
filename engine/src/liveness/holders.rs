//! Which of the node's pods holds each address. This is a quick part of the census: it sees the
//! pods that have a veth to the node, and those that a plugin of ours has met.

use std::collections::HashMap;
use std::net::IpAddr;

use cleat_cni::Result;
use cleat_net::Namespace;
use cleat_net::rtnl::Link;

use super::far_end::unless_forbidden;
use super::suspect::Suspect;
use crate::node::Node;
use crate::record::names;

pub struct Holder {
    pub nsid: i32,
    /// Whether the address is behind a port of a bridge.
    pub is_bridged: bool,
}

impl Holder {
    /// Nothing says that the pod stays, so it is worth a short wait.
    pub fn suspect(&self) -> Suspect {
        Suspect::of_namespace(self.nsid)
    }
}

pub struct Holders(pub HashMap<IpAddr, Holder>);

impl Holders {
    /// `links` are all the node's. Listing them has given an nsid to each namespace at a far end.
    pub fn find(node: &Node, links: &[Link]) -> Result<Holders> {
        let rtnl = node.rtnl()?;
        let mut holders = Holders(HashMap::new());
        let mut host_links = HashMap::new();
        // A node that is itself a pod has an nsid for itself.
        let own_nsid = rtnl.nsid_of(&Namespace::own()?)?;
        for link in links {
            // An nsid of -1 says that the namespace is being destroyed.
            let Some(nsid) = link.peer_nsid.filter(|nsid| *nsid >= 0) else {
                continue;
            };
            host_links.insert((nsid, link.peer), link);
            // A pod of ours holds its addresses even if its runtime took them off the interface.
            for ip in names::claimed_by(link) {
                holders.note(ip, nsid, Some(link));
            }
        }
        for nsid in rtnl.nsids()? {
            if Some(nsid) == own_nsid {
                continue;
            }
            let addresses = unless_forbidden(node, rtnl.addresses_in(nsid))?.flatten();
            for address in addresses.unwrap_or_default() {
                if !address.global {
                    continue;
                }
                let host_link = host_links.get(&(nsid, Some(address.link)));
                holders.note(address.network.ip(), nsid, host_link.copied());
            }
        }
        Ok(holders)
    }

    /// Pods on different bridges may have the same address. One that is on no bridge comes first.
    fn note(&mut self, ip: IpAddr, nsid: i32, host_link: Option<&Link>) {
        let is_bridged = host_link.is_some_and(|link| link.master.is_some());
        if !is_bridged || !self.0.contains_key(&ip) {
            self.0.insert(ip, Holder { nsid, is_bridged });
        }
    }
}
