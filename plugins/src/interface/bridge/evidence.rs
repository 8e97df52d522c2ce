//! Telling a former pod gateway from an address of the admin's.
//!
//! We mark the addresses that we add. The reference does not, so we adopt one of its gateways only
//! on evidence. An adopted gateway goes with its last pod, and any other address stays.

use std::net::IpAddr;
use std::path::Path;

use cleat_cni::{Cidr, Result};
use cleat_engine::attach::gateway::{Ledger, Port, addresses};
use cleat_ipam::leases::{self, Lease};
use cleat_ipam::witness::Witness;
use cleat_net::rtnl::Address;

#[derive(Debug, Default)]
pub struct Evidence {
    /// All the addresses on the link.
    pub held: Vec<Cidr>,
    /// The gateways that the config calls for now.
    pub wanted: Vec<Cidr>,
    /// The gateways that the config of our previous ADD called for.
    pub wanted_before: Vec<Cidr>,
    /// Addresses that pods of the reference's have had. See [`pod_addresses_in`].
    pub pod_addresses: Vec<IpAddr>,
    /// The cluster's networks: the routes that pods get, other than the default.
    pub cluster: Vec<Cidr>,
}

/// The addresses that a store has leased without a witness, and those that it reserved last.
pub fn pod_addresses_in(store: &Path) -> Result<Vec<IpAddr>> {
    let mut addresses = Vec::new();
    for lease in Lease::list(store)? {
        if lease.witness == Witness::Missing {
            addresses.push(lease.ip);
        }
    }
    addresses.extend(leases::last_reserved_addresses(store)?);
    Ok(addresses)
}

impl Evidence {
    /// Whether we may remove the address once no port uses it: we added it, or we adopt it now.
    /// With a port that is no pod's, the bridge is the admin's, and we adopt nothing.
    pub fn makes_ours(&self, address: &Address, ledger: &Ledger, ports: &[Port]) -> bool {
        if addresses::is_ours(address, ledger) {
            return true;
        }
        !ports.contains(&Port::NotAPod) && self.shows_former_gateway(Cidr(address.network))
    }

    /// Whether `address` was a pod gateway, and is not wanted now.
    pub fn shows_former_gateway(&self, address: Cidr) -> bool {
        if self.wanted.contains(&address) {
            return false;
        }
        if self.wanted_before.contains(&address) {
            return true;
        }
        // A second address in a subnet that is in use is the admin's, although leases lie there.
        let mut wanted = self.wanted.iter();
        if wanted.any(|gateway| gateway.subnet() == address.subnet()) {
            return false;
        }
        let mut pods = self.pod_addresses.iter();
        pods.any(|pod| self.was_gateway_of(address, *pod)) || self.starts_a_cluster_subnet(address)
    }

    fn was_gateway_of(&self, address: Cidr, pod: IpAddr) -> bool {
        // The pod may instead have used a gateway that is still wanted.
        let mut wanted = self.wanted.iter();
        if wanted.any(|gateway| gateway.contains(pod) && gateway.ip() != address.ip()) {
            return false;
        }
        self.likeliest_gateway_of(pod) == Some(address)
    }

    /// Of the unwanted addresses whose subnets hold the pod, the one with the narrowest subnet.
    /// Among equals, one that we used wins, then a subnet's first address, then the earliest.
    fn likeliest_gateway_of(&self, pod: IpAddr) -> Option<Cidr> {
        // `max_by_key` returns the last of several equals, hence `rev`.
        let candidates = self.held.iter().rev().copied();
        candidates
            .filter(|address| address.contains(pod) && !self.wanted.contains(address))
            .max_by_key(|address| {
                let was_used = self.wanted_before.contains(address);
                (address.prefix(), was_used, is_first(*address))
            })
    }

    /// Each node of a cluster gets a subnet of the cluster's network, whose first address is the
    /// gateway.
    fn starts_a_cluster_subnet(&self, address: Cidr) -> bool {
        let lies_in =
            |network: &Cidr| network.contains(address.ip()) && network.prefix() <= address.prefix();
        is_first(address) && self.cluster.iter().any(lies_in)
    }
}

fn is_first(address: Cidr) -> bool {
    address.ip() == address.first()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cidrs(list: &str) -> Vec<Cidr> {
        let words = list.split_whitespace();
        words.map(|text| text.parse().unwrap()).collect()
    }

    fn adopted(held: &str, wanted: &str, pod: &str, cluster: &str) -> Vec<Cidr> {
        let evidence = Evidence {
            held: cidrs(held),
            wanted: cidrs(wanted),
            wanted_before: Vec::new(),
            pod_addresses: vec![pod.parse().unwrap()],
            cluster: cidrs(cluster),
        };
        let mut found = cidrs(held);
        found.retain(|address| evidence.shows_former_gateway(*address));
        found
    }

    #[test]
    fn the_likeliest_gateway_of_a_former_pod_is_adopted() {
        for (held, wanted) in [
            ("10.2.1.1/24 192.168.0.5/24", "10.2.44.1/24"),
            ("10.2.1.254/24 10.2.1.1/24 10.2.0.250/16", "10.2.44.1/24"),
            ("10.2.1.1/24", "10.2.1.1/25"),
        ] {
            let found = adopted(held, wanted, "10.2.1.7", "");
            assert_eq!(found, cidrs("10.2.1.1/24"), "{held}");
        }
    }

    #[test]
    fn the_first_address_of_a_cluster_subnet_is_adopted() {
        let held = "10.2.1.1/24 10.2.9.9/24";
        let found = adopted(held, "10.2.44.1/24", "10.2.44.2", "10.2.0.0/16");
        assert_eq!(found, cidrs("10.2.1.1/24"));
    }

    #[test]
    fn the_admins_addresses_around_a_subnet_in_use_are_not_adopted() {
        let found = adopted("10.2.1.254/24 10.2.0.250/16", "10.2.1.1/24", "10.2.1.7", "");
        assert_eq!(found, []);
    }
}
