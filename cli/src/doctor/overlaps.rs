//! Ranges that overlap another network's, or one of the node's routes.

use cleat_cni::{Cidr, Result};
use cleat_ipam::Range;
use cleat_net::rtnl::Route;

use super::finding::all_pods;
use super::{Finding, Findings};
use crate::survey::{Network, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    // A list that is shadowed today overlaps as soon as someone asks for it by name.
    for (index, network) in survey.networks.iter().enumerate() {
        findings.extend(
            survey.networks[..index]
                .iter()
                .filter_map(|earlier| between(earlier, network)),
        );
    }
    let routes = survey.node.rtnl()?.routes()?;
    for network in survey.in_use().filter(|network| network.is_routed()) {
        let foreign = routes
            .iter()
            .filter(|route| route.table == Route::MAIN_TABLE && !is_for_pods(survey, route));
        findings.extend(foreign.filter_map(|route| with_route(survey, network, route)));
    }
    Ok(())
}

fn between(first: &Network, second: &Network) -> Option<Finding<'static>> {
    let same_link = first.gateway_link() == second.gateway_link();
    // The node can route a subnet to one link only. On one link, networks may divide a subnet.
    let span = |range: &Range| {
        if same_link {
            (range.start, range.end)
        } else {
            (range.subnet.ip(), range.subnet.last())
        }
    };
    if first.list.name == second.list.name
        || !(same_link || (first.is_routed() && second.is_routed()))
    {
        return None;
    }
    let mut all: Vec<(&Range, bool)> = first
        .ranges()
        .map(|it| (it, true))
        .chain(second.ranges().map(|it| (it, false)))
        .collect();
    all.sort_by_key(|(range, _)| span(range));
    let clash = |((low, a), (high, b)): &(&(&Range, bool), &(&Range, bool))| {
        a != b && span(low).1 >= span(high).0
    };
    let (low, high) = all.iter().zip(all.iter().skip(1)).find(clash)?;
    let (ours, theirs) = if low.1 {
        (low.0, high.0)
    } else {
        (high.0, low.0)
    };
    Some(Finding {
        check: "range-overlap",
        what: format!(
            "The ranges of {} and {} overlap",
            first.list.name, second.list.name
        ),
        evidence: format!(
            "{} in {}, and {} in {}",
            ours.brief(),
            first.file.display(),
            theirs.brief(),
            second.file.display()
        ),
        affected: "new pods on whichever of them is used second".into(),
        remedy: "give one of them another subnet, or remove the list that is not in use".into(),
        ..Finding::default()
    })
}

/// Whether the route leads to some list's bridge, or to one pod.
fn is_for_pods(survey: &Survey, route: &Route) -> bool {
    survey.link_at(route.link).is_some_and(|link| {
        (link.is_veth() && Cidr(route.destination).host_bits() == 0 && route.gateway.is_none())
            || survey
                .networks
                .iter()
                .any(|network| network.gateway_link().as_ref() == Some(&link.name))
    })
}

fn with_route(survey: &Survey, network: &Network, route: &Route) -> Option<Finding<'static>> {
    let (to, link) = (
        Cidr(route.destination),
        survey
            .link_at(route.link)
            .filter(|link| link.name != "lo")?,
    );
    // A wider route, such as the default or the overlay's, yields to the pods'. A wider LAN loses its hosts.
    let is_lan =
        route.gateway.is_none() && route.source.is_some() == to.is_ipv4() && !link.is_tunnel();
    let hits = |range: &&Range| {
        let wider = to.prefix() < range.subnet.prefix();
        to.ip() <= range.end && range.start <= to.last() && (!wider || (is_lan && to.prefix() > 0))
    };
    let range = network.ranges().find(hits)?;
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
            network.file.display(),
            link.name
        ),
        ..Finding::default()
    })
}
