//! Ranges that overlap another network's, or one of the node's routes.

use std::net::IpAddr;

use cleat_cni::{Cidr, Result};
use cleat_ipam::Range;
use cleat_net::rtnl::{Link, Route};

use super::affected::all_pods;
use super::finding::{Finding, Findings};
use crate::survey::{Network, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    // Shadowed lists count too: one overlaps as soon as someone asks for it by name.
    for (index, network) in survey.networks.iter().enumerate() {
        for earlier in &survey.networks[..index] {
            if let Some(finding) = range_overlap(earlier, network) {
                findings.push(finding);
            }
        }
    }
    let mut routes: Vec<&Route> = survey.routes()?.iter().collect();
    routes.retain(|route| route.table == Route::MAIN_TABLE && !leads_to_pods(survey, route));
    for network in survey.in_use().filter(|network| network.is_routed()) {
        for route in &routes {
            if let Some(finding) = route_overlap(survey, network, route) {
                findings.push(finding);
            }
        }
    }
    Ok(())
}

fn range_overlap(first: &Network, second: &Network) -> Option<Finding<'static>> {
    if first.list.name == second.list.name {
        return None;
    }
    // Networks on one link may divide a subnet. The node can route a subnet to one link only.
    let extent = if first.gateway_link() == second.gateway_link() {
        Extent::Range
    } else if first.is_routed() && second.is_routed() {
        Extent::Subnet
    } else {
        return None;
    };
    let (of_first, of_second) = overlapping_ranges(first, second, extent)?;
    Some(Finding {
        check: "range-overlap",
        what: format!(
            "The ranges of {} and {} overlap",
            first.list.name, second.list.name
        ),
        evidence: format!(
            "{} in {}, and {} in {}",
            of_first.brief(),
            first.file.display(),
            of_second.brief(),
            second.file.display()
        ),
        affected: "new pods on whichever of them is used second".into(),
        remedy: "give one of them another subnet, or remove the list that is not in use".into(),
        ..Finding::default()
    })
}

/// The addresses that a range must not share with another network.
#[derive(Clone, Copy)]
enum Extent {
    /// Only those that it gives out.
    Range,
    /// Its whole subnet.
    Subnet,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    First,
    Second,
}

/// The extent of one range, from its lowest address to its highest.
struct Span<'a> {
    low: IpAddr,
    high: IpAddr,
    range: &'a Range,
    owner: Owner,
}

impl<'a> Span<'a> {
    fn new(range: &'a Range, owner: Owner, extent: Extent) -> Span<'a> {
        match extent {
            Extent::Range => Span {
                low: range.start,
                high: range.end,
                range,
                owner,
            },
            Extent::Subnet => Span {
                low: range.subnet.ip(),
                high: range.subnet.last(),
                range,
                owner,
            },
        }
    }
}

/// A range of the first network, and one of the second that overlaps it.
fn overlapping_ranges<'a>(
    first: &'a Network,
    second: &'a Network,
    extent: Extent,
) -> Option<(&'a Range, &'a Range)> {
    let mut spans = Vec::new();
    for range in first.ranges() {
        spans.push(Span::new(range, Owner::First, extent));
    }
    for range in second.ranges() {
        spans.push(Span::new(range, Owner::Second, extent));
    }
    // Sorting puts overlapping spans side by side, so only neighbours are compared.
    spans.sort_by_key(|span| (span.low, span.high));
    for (lower, upper) in spans.iter().zip(spans.iter().skip(1)) {
        if lower.owner != upper.owner && lower.high >= upper.low {
            return match lower.owner {
                Owner::First => Some((lower.range, upper.range)),
                Owner::Second => Some((upper.range, lower.range)),
            };
        }
    }
    None
}

/// Whether the route leads to one pod, or to some list's bridge.
fn leads_to_pods(survey: &Survey, route: &Route) -> bool {
    let Some(link) = survey.link_at(route.link) else {
        return false;
    };
    let is_host_route = Cidr(route.destination).host_bits() == 0;
    if link.is_veth() && is_host_route && route.gateway.is_none() {
        return true;
    }
    survey
        .all_networks()
        .any(|network| network.gateway_link() == Some(&link.name))
}

fn route_overlap(survey: &Survey, network: &Network, route: &Route) -> Option<Finding<'static>> {
    let link = survey.link_at(route.link)?;
    if link.name == "lo" {
        return None;
    }
    let range = network
        .ranges()
        .find(|range| conflicts(range, route, link))?;
    Some(Finding {
        check: "route-overlap",
        what: format!(
            "The range {} of {} overlaps a route of the node",
            range.brief(),
            network.list.name
        ),
        evidence: format!("the route {route} dev {}", link.name),
        affected: format!(
            "{}; and the hosts behind that route",
            all_pods(survey, network)
        ),
        remedy: format!(
            "give {} another subnet or, if the route is a leftover: ip route del {route} dev {}",
            network.place(),
            link.name
        ),
        ..Finding::default()
    })
}

/// Whether the range and the route, which leaves by `link`, compete for some address.
fn conflicts(range: &Range, route: &Route, link: &Link) -> bool {
    let destination = Cidr(route.destination);
    let overlaps = destination.ip() <= range.end && range.start <= destination.last();
    if !overlaps {
        return false;
    }
    if destination.prefix() >= range.subnet.prefix() {
        return true;
    }
    // A wider route, such as the default or the overlay's, is meant to yield to the pods' route.
    // But a wider LAN loses those of its hosts that lie in the range.
    is_lan(route, link)
}

/// Whether this is the route that the kernel adds for an address on a local network.
fn is_lan(route: &Route, link: &Link) -> bool {
    let destination = Cidr(route.destination);
    let is_default = destination.prefix() == 0;
    // The kernel gives such a route a source address in IPv4, and none in IPv6.
    let has_kernels_source = route.source.is_some() == destination.is_ipv4();
    !is_default && route.gateway.is_none() && has_kernels_source && !link.is_tunnel()
}
