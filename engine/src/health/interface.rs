//! Comparing the pod's interface, its addresses and its routes with the result of its ADD.

use cleat_cni::{Error, Mac, Result};
use cleat_net::rtnl::Route;

use crate::driver::{Difference, Expected};
use crate::record::kernel_route;

/// The state in which ADD leaves the pod's interface.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkState {
    Up,
    /// It is left down, for the pod or its runtime to raise.
    LeftToThePod,
}

/// CHECK's answer: an error that names the first difference, if there is one.
pub fn fail_on_any(differences: Vec<Difference>) -> Result<()> {
    match differences.first() {
        Some(Difference(first)) => Err(Error::mismatch(first)),
        None => Ok(()),
    }
}

pub fn interface_differences(expected: &Expected, state: LinkState) -> Result<Vec<Difference>> {
    let link = expected.interface;
    let name = &expected.pod.ifname;
    let mut interfaces = expected.result.interfaces.iter();
    let Some(listed) = interfaces.find(|listed| listed.name == **name && listed.sandbox.is_some())
    else {
        let problem =
            format!("lists no interface {name} in a sandbox; give the result of this pod's ADD");
        return Err(Error::config("prevResult", problem));
    };

    let mut differences = Vec::new();
    let mac = Mac(link.mac);
    if let Some(listed_mac) = &listed.mac
        && !is_of_other_hardware(listed_mac)
        && listed_mac.parse() != Ok(mac)
    {
        let text = format!("the MAC of {name} is {mac}, not {listed_mac}");
        differences.push(Difference(text));
    }
    if state == LinkState::Up && !link.up {
        differences.push(Difference(format!("the pod's interface {name} is down")));
    }
    let addresses = expected.pod.rtnl.addresses_of(link.index)?;
    for wanted in expected.result.addresses_of(name) {
        if !addresses.iter().any(|address| address.network == wanted.0) {
            let text = format!("the pod's interface {name} lacks the address {wanted}");
            differences.push(Difference(text));
        }
    }
    differences.extend(missing_routes(expected)?);
    Ok(differences)
}

/// Whether this is an address of another length than Ethernet's, such as InfiniBand's.
fn is_of_other_hardware(address: &str) -> bool {
    const ETHERNET_BYTES: usize = 6;
    address.contains(':') && address.split(':').count() != ETHERNET_BYTES
}

fn missing_routes(expected: &Expected) -> Result<Vec<Difference>> {
    let present = expected.pod.rtnl.hops()?;
    let tables_in_use = tables_in_use(expected)?;
    let mut differences = Vec::new();
    for route in &expected.result.routes {
        let wanted = kernel_route(route, expected.result, expected.interface);
        let is_in_place = |found: &Route| {
            // A later plugin may move a route of the main table to another one.
            let was_moved = wanted.table == Route::MAIN_TABLE
                && found.link == wanted.link
                && tables_in_use.contains(&found.table);
            found.table == wanted.table || was_moved
        };
        let matches = |found: &Route| {
            found.destination == wanted.destination
                && found.gateway == wanted.gateway
                && is_in_place(found)
        };
        if !present.iter().any(|hop| matches(&hop.route)) {
            differences.push(Difference(format!("the pod lacks the route {wanted}")));
        }
    }
    Ok(differences)
}

/// The tables that a routing rule leads to, and that of the interface's VRF.
fn tables_in_use(expected: &Expected) -> Result<Vec<u32>> {
    let rtnl = &expected.pod.rtnl;
    let mut tables: Vec<u32> = rtnl
        .routing_rules()?
        .iter()
        .map(|rule| rule.table)
        .collect();
    if let Some(master) = expected.interface.master {
        for vrf in rtnl.vrfs()? {
            if vrf.link.index == master {
                tables.push(vrf.table);
            }
        }
    }
    Ok(tables)
}
