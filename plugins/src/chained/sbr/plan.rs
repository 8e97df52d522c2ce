//! Working out which rules and routes an ADD adds, and which routes it takes from the main table.

use std::net::IpAddr;

use cleat_cni::{Cidr, IpConfig, Outcome, Result};
use cleat_engine::attach::routing;
use cleat_engine::node::Pod;
use cleat_engine::record::SourceRule;
use cleat_net::Family;
use cleat_net::rtnl::{Hop, Route, RoutingRule};

use super::tables::Tables;

/// The priority that the kernel gives an IPv6 route which names none. In IPv4 that is 0.
const IPV6_PRIORITY: u32 = 1024;

#[derive(Default)]
pub struct Plan {
    /// The index of the pod's interface, or 0 if there is none.
    pub link: u32,
    /// One for each address.
    pub rules: Vec<SourceRule>,
    /// Those of the rules that the pod does not have yet.
    pub new_rules: Vec<SourceRule>,
    /// Routes of the main table, in their new tables.
    pub copies: Vec<Hop>,
    /// Default routes by the addresses' gateways.
    pub defaults: Vec<Hop>,
    /// The routes that leave the main table.
    pub originals: Vec<Hop>,
}

impl Plan {
    pub fn only_rules(pod: &Pod, ips: &[IpConfig], table: u32) -> Result<Plan> {
        let mut plan = Plan::default();
        if let Some(link) = pod.rtnl.link(&pod.ifname)? {
            plan.link = link.index;
        }
        let present = pod.rtnl.routing_rules()?;
        for ip in ips {
            let source = ip.address.ip();
            plan.add_rule(SourceRule { source, table }, &present);
        }
        Ok(plan)
    }

    /// Gives each address a table of its own.
    pub fn with_tables(pod: &Pod, ips: &[IpConfig], result: &Outcome) -> Result<Plan> {
        let link = pod.interface()?;
        let present = pod.rtnl.routing_rules()?;
        let hops = routing::hops_through(&pod.rtnl, &link, result)?;
        let addresses: Vec<Cidr> = ips.iter().map(|ip| ip.address).collect();
        let mut tables = Tables::read(&pod.rtnl)?;
        let mut plan = Plan {
            link: link.index,
            ..Plan::default()
        };
        for ip in ips {
            let source = ip.address.ip();
            let table = tables.choose(source, &link);
            plan.add_rule(SourceRule { source, table }, &present);
            for hop in in_table(&hops, Route::MAIN_TABLE) {
                if serves(&hop.route, ip.address, &addresses) {
                    plan.copies.push(hop.in_table(table));
                }
            }
            plan.add_default(ip, table, &hops);
        }
        for hop in in_table(&hops, Route::MAIN_TABLE) {
            let mut own = addresses.iter();
            let is_copied = own.any(|address| serves(&hop.route, *address, &addresses));
            if is_copied && !is_link_local(hop) {
                plan.originals.push(hop.clone());
            }
        }
        Ok(plan)
    }

    fn add_rule(&mut self, rule: SourceRule, present: &[RoutingRule]) {
        self.rules.push(rule);
        let mut present = present.iter();
        if !present.any(|other| other.source == Some(rule.source) && other.table == rule.table) {
            self.new_rules.push(rule);
        }
    }

    /// A default route of the interface's own goes before the gateway's, if its priority is the same.
    fn add_default(&mut self, ip: &IpConfig, table: u32, present: &[Hop]) {
        let Some(gateway) = ip.gateway.filter(|gateway| !gateway.is_unspecified()) else {
            return;
        };
        let mut route = Route::new(ip.address.everything().0, self.link);
        route.table = table;
        route.gateway = Some(gateway);
        route.priority = Family::of(ip.address.ip()).pick(0, IPV6_PRIORITY);
        let mut others = in_table(&self.copies, table).chain(in_table(present, table));
        let has_one = others.any(|other| {
            other.route.destination == route.destination && other.route.priority == route.priority
        });
        if !has_one {
            self.defaults.push(Hop::new(route));
        }
    }
}

fn in_table(hops: &[Hop], table: u32) -> impl Iterator<Item = &Hop> {
    hops.iter().filter(move |hop| hop.route.table == table)
}

/// Whether the route belongs in the table of `address`, which is one of the interface's `addresses`.
/// A route that is of no address's subnet belongs in every table of its family.
fn serves(route: &Route, address: Cidr, addresses: &[Cidr]) -> bool {
    if route.destination.is_ipv4() != address.is_ipv4() {
        return false;
    }
    is_of_subnet(route, address) || !addresses.iter().any(|any| is_of_subnet(route, *any))
}

fn is_of_subnet(route: &Route, address: Cidr) -> bool {
    route.source.is_some_and(|source| address.contains(source))
        || route
            .gateway
            .is_some_and(|gateway| address.contains(gateway))
}

/// Every link has this route, and a packet takes it only if it names the link. It stays in the main
/// table too, for packets from the link-local address.
fn is_link_local(hop: &Hop) -> bool {
    match hop.route.destination.ip() {
        IpAddr::V6(ip) => ip.is_unicast_link_local() && hop.is_connected(),
        IpAddr::V4(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// One of a few addresses, so that subnets often meet.
    fn ip() -> impl Strategy<Value = IpAddr> {
        (0..4u8, 1..4u8).prop_map(|(subnet, host)| Ipv4Addr::new(10, 0, subnet, host).into())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_route_gets_a_table_of_its_own_family(
            ips in prop::collection::vec(ip(), 1..4),
            source in prop::option::of(ip()),
            gateway in prop::option::of(ip()),
        ) {
            let ipv6: Cidr = "fd00::2/64".parse().unwrap();
            let mut addresses = vec![ipv6];
            for ip in ips {
                addresses.push(format!("{ip}/24").parse().unwrap());
            }
            let mut route = Route::new(addresses[1].everything().0, 1);
            route.source = source;
            route.gateway = gateway;
            prop_assert!(addresses.iter().any(|address| serves(&route, *address, &addresses)));
            prop_assert!(!serves(&route, ipv6, &addresses));
        }
    }
}
