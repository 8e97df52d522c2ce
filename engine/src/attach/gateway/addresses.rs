//! Adding a gateway address to a link and taking one off, without disturbing the link's others.

use cleat_cni::{Cidr, Result};
use cleat_net::rtnl::{Address, Link, NewAddress, Route};
use cleat_net::{Family, sysctl};

use super::ledger::Ledger;
use crate::node::Node;

/// Our mark on the addresses that we add. The kernel keeps it as `IFA_PROTO`.
const PROTOCOL: u8 = 0xc1;
/// Above the 256 of the route that the kernel makes for an IPv6 address.
const STAND_IN_PRIORITY: u32 = 1024;

/// The link's addresses, other than link-local ones.
pub fn on(node: &Node, link: &Link) -> Result<Vec<Address>> {
    let mut addresses = node.rtnl()?.addresses_of(link.index)?;
    addresses.retain(|address| address.global);
    Ok(addresses)
}

/// Whether `address` is among `addresses`, with the same prefix length.
pub fn include(addresses: &[Address], address: Cidr) -> bool {
    addresses.iter().any(|held| held.network == address.0)
}

/// Whether we added or adopted the address, and so may remove it.
pub fn is_ours(address: &Address, ledger: &Ledger) -> bool {
    address.protocol == PROTOCOL || ledger.ours.contains(&Cidr(address.network))
}

pub fn add(node: &Node, link: &Link, gateway: Cidr) -> Result<()> {
    let rtnl = node.rtnl()?;
    if !gateway.is_ipv4() {
        let disabled = sysctl::of_link(Family::V6, &link.name, "disable_ipv6");
        sysctl::ensure(&disabled, "0")?;
    }
    let mut address = NewAddress::new(gateway.0);
    address.protocol = PROTOCOL;
    let added = rtnl.assign_address(link, &address)?;
    if !added && !include(&on(node, link)?, gateway) {
        rtnl.add_route(&stand_in_route(link, gateway))?;
    }
    Ok(())
}

/// A link can hold an IPv6 address under only one prefix length. When the mask changes, the address
/// keeps the old one until its pods are gone, and this route leads to the new subnet meanwhile.
fn stand_in_route(link: &Link, gateway: Cidr) -> Route {
    let mut route = Route::new(gateway.subnet().0, link.index);
    route.priority = STAND_IN_PRIORITY;
    route
}

/// Removes `address`, and reports that with the reason `why`. `current` are the gateways that the
/// link is to keep.
pub fn remove(node: &Node, link: &Link, address: Cidr, current: &[Cidr], why: &str) -> Result<()> {
    let rtnl = node.rtnl()?;
    if address.is_ipv4() {
        // Otherwise the other addresses of its subnet would go with it.
        let promote = |link| sysctl::of_link(Family::V4, link, "promote_secondaries");
        if !sysctl::read(&promote("all")).is_ok_and(|value| value == "1") {
            sysctl::ensure(&promote(&link.name), "1")?;
        }
    }
    rtnl.delete_address(link, address.0)?;
    // The same IPv6 address under its new prefix length can take the place of its stand-in now.
    for &gateway in current {
        if !gateway.is_ipv4() && gateway.ip() == address.ip() {
            add(node, link, gateway)?;
            rtnl.delete_route(&stand_in_route(link, gateway))?;
        }
    }
    let name = &link.name;
    node.report_repair(format!("removed the address {address} from {name}: {why}"));
    Ok(())
}
