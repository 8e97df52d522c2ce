//! Comparing the pod's interface, its addresses and its routes with the result of its ADD, and
//! putting back what it has lost.

use cleat_cni::{Cidr, Error, Mac, Result};
use cleat_net::rtnl::{LinkChange, NewAddress, Route};
use cleat_net::{Family, sysctl};

use crate::difference::{Cure, Difference, Part};
use crate::driver::Expected;
use crate::liveness::Census;
use crate::plan::LinkState;
use crate::record::{kernel_route, names};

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
        differences.push(Difference::changed(Part::Interface, text));
    }
    if state == LinkState::Up && !link.up {
        let text = format!("the pod's interface {name} is down");
        differences.push(Difference::lost(Part::Interface, text));
    }
    for (address, cure) in missing_addresses(expected)? {
        let text = format!("the pod's interface {name} lacks the address {address}");
        let part = Part::Address;
        differences.push(Difference { part, text, cure });
    }
    for (route, cure) in missing_routes(expected)? {
        let text = format!("the pod lacks the route {route}");
        let part = Part::Route;
        differences.push(Difference { part, text, cure });
    }
    Ok(differences)
}

fn missing_addresses(expected: &Expected) -> Result<Vec<(Cidr, Cure)>> {
    let present = expected.pod.rtnl.all_addresses()?;
    let mut missing = Vec::new();
    for wanted in expected.result.addresses_of(&expected.pod.ifname) {
        let mut holders = present.iter();
        if holders.any(|held| held.link == expected.interface.index && held.network == wanted.0) {
            continue;
        }
        // The pod may have given it another mask, or moved it to another link.
        let is_kept = present.iter().any(|held| held.network.ip() == wanted.ip());
        if is_kept || is_turned_off(expected, Family::of(wanted.ip()))? {
            missing.push((wanted, Cure::None));
        } else {
            missing.push((wanted, Cure::Repair));
        }
    }
    Ok(missing)
}

fn is_turned_off(expected: &Expected, family: Family) -> Result<bool> {
    if family == Family::V4 {
        return Ok(false);
    }
    let setting = sysctl::of_link(family, &expected.interface.name, "disable_ipv6");
    let value = expected.pod.namespace.enter(|| sysctl::read(&setting))?;
    Ok(!value.is_ok_and(|value| value == "0"))
}

/// Whether this is an address of another length than Ethernet's, such as InfiniBand's.
fn is_of_other_hardware(address: &str) -> bool {
    const ETHERNET_BYTES: usize = 6;
    address.contains(':') && address.split(':').count() != ETHERNET_BYTES
}

fn missing_routes(expected: &Expected) -> Result<Vec<(Route, Cure)>> {
    let present = expected.pod.rtnl.hops()?;
    let tables_in_use = tables_in_use(expected)?;
    let mut missing = Vec::new();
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
        if present.iter().any(|hop| matches(&hop.route)) {
            continue;
        }
        let mut routes = expected.pod.rtnl.routes()?.into_iter();
        let is_replaced =
            routes.any(|other| tables_in_use.contains(&other.table) && replaces(&other, &wanted));
        if is_replaced || is_turned_off(expected, Family::of(route.dst.ip()))? {
            missing.push((wanted, Cure::None));
        } else {
            missing.push((wanted, Cure::Repair));
        }
    }
    Ok(missing)
}

/// Whether `other` shows that the pod has chosen another way than `wanted`, or none: a second network, a
/// VPN or a blackhole.
fn replaces(other: &Route, wanted: &Route) -> bool {
    /// A VPN covers all addresses with a few routes, such as 0.0.0.0/1 and 2000::/4.
    const LONGEST_PART_OF_ALL: u8 = 4;
    let is_part_of_default = wanted.destination.prefix() == 0
        && other.destination.is_ipv4() == wanted.destination.is_ipv4()
        && other.destination.prefix() <= LONGEST_PART_OF_ALL
        && other.link != wanted.link;
    other.destination == wanted.destination || is_part_of_default
}

/// The tables that a routing rule leads to, and that of the interface's VRF.
fn tables_in_use(expected: &Expected) -> Result<Vec<u32>> {
    let rtnl = &expected.pod.rtnl;
    let mut tables: Vec<u32> = rtnl
        .routing_rules()?
        .iter()
        .map(|rule| rule.table)
        .collect();
    tables.extend(table_of_vrf(expected)?);
    Ok(tables)
}

pub(super) fn table_of_vrf(expected: &Expected) -> Result<Option<u32>> {
    let Some(master) = expected.interface.master else {
        return Ok(None);
    };
    let mut vrfs = expected.pod.rtnl.vrfs()?.into_iter();
    Ok(vrfs
        .find(|vrf| vrf.link.index == master)
        .map(|vrf| vrf.table))
}

/// Sets the interface up, and gives it the addresses that it has lost.
pub(super) fn restore_addresses(expected: &Expected, state: LinkState) -> Result<()> {
    let rtnl = &expected.pod.rtnl;
    for (address, cure) in missing_addresses(expected)? {
        if cure == Cure::Repair {
            refuse_if_held(expected, address)?;
            rtnl.assign_address(expected.interface, &NewAddress::new(address.0))?;
        }
    }
    if state == LinkState::Up && !expected.interface.up {
        rtnl.change_link(expected.interface, &LinkChange::up())?;
    }
    Ok(())
}

/// A claim has kept the address for the pod. Without one, another pod may have been given it.
fn refuse_if_held(expected: &Expected, address: Cidr) -> Result<()> {
    let ip = address.ip();
    let claimed = expected.host_link.map(names::claimed_by);
    let is_ours = expected.record.is_some_and(|record| record.has_host_link());
    if is_ours && claimed.is_some_and(|claimed| claimed.contains(&ip)) {
        return Ok(());
    }
    let own = expected.node.rtnl()?.nsid_of(&expected.pod.namespace)?;
    if Census::take(expected.node)?.finds_outside(ip, own.as_slice()) {
        return Err(Error::conflict(format!(
            "another pod has {ip} by now; recreate the pod that has lost it"
        )));
    }
    Ok(())
}

pub(super) fn restore_routes(expected: &Expected) -> Result<()> {
    for (mut route, cure) in missing_routes(expected)? {
        if cure != Cure::Repair {
            continue;
        }
        if route.table == Route::MAIN_TABLE
            && let Some(table) = table_of_vrf(expected)?
        {
            route.table = table;
        }
        expected.pod.rtnl.add_route(&route)?;
    }
    Ok(())
}
