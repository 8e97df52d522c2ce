//! Deciding which of a bridge's addresses were pod gateways, and whether a port may still use one.

use std::net::IpAddr;

use cleat_cni::Cidr;

/// What a bridge port is known to need.
#[derive(Clone, Debug, PartialEq)]
pub enum Port {
    /// A pod of ours, by its record.
    Recorded {
        addresses: Vec<Cidr>,
        gateways: Vec<IpAddr>,
    },
    /// Any other pod, by the addresses on its interface.
    Seen(Vec<Cidr>),
    /// A pod whose addresses cannot be seen.
    Opaque,
    /// A network card, a tap or the like.
    Foreign,
}

impl Port {
    /// Whether it is known to have an address in `subnet`.
    pub fn lies_in(&self, subnet: Cidr) -> bool {
        match self {
            Port::Recorded { addresses, .. } | Port::Seen(addresses) => {
                addresses.iter().any(|it| subnet.contains(it.ip()))
            }
            Port::Opaque | Port::Foreign => false,
        }
    }

    pub fn may_use(&self, gateway: Cidr) -> bool {
        let on_its_subnet = |addresses: &[Cidr]| {
            addresses
                .iter()
                .any(|address| address.subnet() == gateway.subnet())
        };
        match self {
            Port::Recorded {
                addresses,
                gateways,
            } if gateways.is_empty() => on_its_subnet(addresses),
            Port::Recorded {
                addresses,
                gateways,
            } => {
                gateways.contains(&gateway.ip())
                    && addresses
                        .iter()
                        .any(|address| address.prefix() == gateway.prefix())
            }
            // Its gateway is unknown, and may be any that it can reach.
            Port::Seen(addresses) => addresses
                .iter()
                .any(|address| address.contains(gateway.ip()) || gateway.contains(address.ip())),
            Port::Opaque | Port::Foreign => true,
        }
    }
}

/// Signs that an unmarked address was a pod gateway.
#[derive(Debug, Default)]
pub struct Evidence {
    /// Addresses that the network's store has leased without a witness, or reserved last.
    pub traces: Vec<IpAddr>,
    /// The cluster's networks.
    pub cluster: Vec<Cidr>,
    /// Gateways that earlier ADDs of ours relied on.
    pub served: Vec<Cidr>,
}

impl Evidence {
    /// Whether `address`, one of the bridge's `all`, was a pod gateway that is not `wanted` now.
    pub fn adopts(&self, address: Cidr, all: &[Cidr], wanted: &[Cidr]) -> bool {
        if self.served.contains(&address) {
            return true;
        }
        // A second address on a subnet in use is the admin's, although leases lie in its subnet.
        if wanted
            .iter()
            .any(|gateway| gateway.subnet() == address.subnet())
        {
            return false;
        }
        let is_first = |address: Cidr| address.ip() == address.first();
        let explains = |trace: &IpAddr| {
            let candidates = all
                .iter()
                .rev()
                .filter(|other| other.contains(*trace) && !wanted.contains(other));
            let best = candidates.max_by_key(|other| {
                (
                    other.prefix(),
                    self.served.contains(other),
                    is_first(**other),
                )
            });
            let of_the_new_subnet = wanted
                .iter()
                .any(|gateway| gateway.contains(*trace) && gateway.ip() != address.ip());
            best == Some(&address) && !of_the_new_subnet
        };
        let in_cluster =
            |network: &Cidr| network.contains(address.ip()) && network.prefix() <= address.prefix();
        self.traces.iter().any(explains)
            || (is_first(address) && self.cluster.iter().any(in_cluster))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cidrs(list: &str) -> Vec<Cidr> {
        list.split_whitespace()
            .map(|text| text.parse().unwrap())
            .collect()
    }

    #[test]
    fn only_a_former_pod_gateway_is_adopted() {
        for (on_bridge, wanted, trace, cluster, adopted) in [
            (
                "10.2.1.1/24 192.168.0.5/24",
                "10.2.44.1/24",
                "10.2.1.7",
                "",
                "10.2.1.1/24",
            ),
            (
                "10.2.1.1/24 10.2.9.9/24",
                "10.2.44.1/24",
                "10.2.44.2",
                "10.2.0.0/16",
                "10.2.1.1/24",
            ),
            (
                "10.2.1.254/24 10.2.1.1/24 10.2.0.250/16",
                "10.2.44.1/24",
                "10.2.1.7",
                "",
                "10.2.1.1/24",
            ),
            ("10.2.1.1/24", "10.2.1.1/25", "10.2.1.7", "", "10.2.1.1/24"),
            (
                "10.2.1.254/24 10.2.0.250/16",
                "10.2.1.1/24",
                "10.2.1.7",
                "",
                "",
            ),
        ] {
            let evidence = Evidence {
                traces: vec![trace.parse().unwrap()],
                cluster: cidrs(cluster),
                served: Vec::new(),
            };
            let (all, wanted) = (cidrs(on_bridge), cidrs(wanted));
            let found: Vec<Cidr> = all
                .iter()
                .copied()
                .filter(|address| evidence.adopts(*address, &all, &wanted))
                .collect();
            assert_eq!(found, cidrs(adopted), "{on_bridge}");
        }
    }
}
