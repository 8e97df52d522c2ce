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

fn missing_routes(expected: &Expected) -> Result<Vec<Difference>> {
    let present = expected.pod.rtnl.routes()?;
    let mut differences = Vec::new();
    for route in &expected.result.routes {
        let wanted = kernel_route(route, expected.result, expected.interface);
        let matches = |found: &Route| {
            // A later plugin may move a route that names no table to another one.
            let same_table = route.table.is_none() || found.table == wanted.table;
            // The kernel merges IPv6 routes into one with several next hops, which has no link.
            let same_next_hop = found.link == 0 || found.gateway == wanted.gateway;
            found.destination == wanted.destination && same_table && same_next_hop
        };
        if !present.iter().any(matches) {
            differences.push(Difference(format!("the pod lacks the route {wanted}")));
        }
    }
    Ok(differences)
}
