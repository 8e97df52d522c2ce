//! Carrying an interface's addresses and routes over a change of its VRF. The kernel takes the link
//! down and up for that, which removes its routes and may remove its IPv6 addresses.

use cleat_cni::{Cidr, IpConfig, Outcome, Result};
use cleat_engine::attach::{PodInterface, interface, routing};
use cleat_engine::node::{Node, Pod};
use cleat_net::Family;
use cleat_net::rtnl::{Address, Hop, Link, NewAddress, Route};

/// The pod's interface, as it was before the change.
pub struct Snapshot {
    pub link: Link,
    /// Its global addresses, but for those that follow a router's advertisements.
    addresses: Vec<Address>,
    /// Its routes, in all tables.
    hops: Vec<Hop>,
}

impl Snapshot {
    pub fn take(pod: &Pod, link: Link, result: &Outcome) -> Result<Snapshot> {
        let permanent = pod.rtnl.permanent_addresses_of(&link)?;
        let listed = result.addresses_of(&pod.ifname);
        let mut addresses = pod.rtnl.addresses_of(link.index)?;
        addresses.retain(|address| {
            let is_given = permanent
                .iter()
                .any(|known| known.network == address.network)
                || listed.contains(&Cidr(address.network));
            address.global && is_given
        });
        Ok(Snapshot {
            hops: routing::hops_through(&pod.rtnl, &link, result)?,
            addresses,
            link,
        })
    }

    /// Comes just before the change.
    pub fn prepare(&self, pod: &Pod) -> Result<()> {
        let keep_addresses =
            || interface::try_to_set(Family::V6, &self.link, "keep_addr_on_down", "1");
        pod.namespace.enter(keep_addresses)?;
        // An IPv6 hop that is merged with another link's would outlast the change, in the main table.
        let mut merged = self.hops.clone();
        merged.retain(|hop| hop.is_merged && hop.route.table == Route::MAIN_TABLE);
        routing::delete_hops(&pod.rtnl, &merged)
    }

    /// Comes after the change. The routes of the main table go into `table`.
    pub fn restore(&self, node: &Node, pod: &Pod, table: u32) -> Result<()> {
        for address in &self.addresses {
            if address.network.is_ipv6() {
                let address = NewAddress::new(address.network);
                pod.rtnl.assign_address(&self.link, &address)?;
            }
        }
        // A route can name an address as its source only once that works.
        self.await_packets(node, pod)?;
        let mut hops = Vec::new();
        for hop in &self.hops {
            if hop.route.table != Route::MAIN_TABLE {
                hops.push(hop.clone());
            } else if !hop.is_connected() {
                hops.push(hop.in_table(table));
            }
        }
        routing::add_hops(&pod.rtnl, &hops)?;
        self.remove_new_connected_routes(pod, table)
    }

    /// Waits until the link and its addresses work again, if they did before.
    fn await_packets(&self, node: &Node, pod: &Pod) -> Result<()> {
        if !self.link.running {
            return Ok(());
        }
        let pod_end = PodInterface::of(pod)?;
        pod_end.await_running()?;
        if let Some(host_link) = pod.host_link(node)? {
            interface::await_running(node.rtnl()?, &host_link)?;
        }
        let mut working = Outcome::default();
        for address in self.addresses.iter().filter(|address| !address.duplicate) {
            working.ips.push(IpConfig {
                interface: None,
                address: Cidr(address.network),
                gateway: None,
            });
        }
        pod_end.await_addresses(&working)
    }

    /// The kernel makes a route to each address's subnet again. Some plugins, such as ptp, had removed it.
    fn remove_new_connected_routes(&self, pod: &Pod, table: u32) -> Result<()> {
        for address in &self.addresses {
            let subnet = Cidr(address.network).subnet().0;
            let mut hops = self.hops.iter();
            if !hops.any(|hop| hop.is_connected() && hop.route.destination == subnet) {
                let mut route = Route::new(subnet, self.link.index);
                route.table = table;
                pod.rtnl.delete_connected_route(&route)?;
            }
        }
        Ok(())
    }
}
