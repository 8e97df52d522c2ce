//! A network that has no pod yet, and whose first pod FORWARD would cut off.

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::rtnl::Link;

use super::hindrance::{Cause, Hindrance};
use super::samples::{DNS, Sampler, Traffic, samples};
use crate::firewall::{Hook, Place};
use crate::journey::{Party, Verdict};
use crate::survey::Network;

pub fn hindrance<'a>(sampler: &Sampler<'a>, network: &'a Network) -> Result<Option<Hindrance<'a>>> {
    let mut ranges = network.ranges();
    let Some(range) = ranges.find(|range| Family::of(range.start) == sampler.family) else {
        return Ok(None);
    };
    let in_the_cluster = sampler.in_the_cluster(network, range.subnet.with_ip(range.end))?;
    let target = in_the_cluster.unwrap_or(sampler.on_the_internet());
    let route = sampler.map.survey.node.rtnl()?.route_to(target.ip)?;
    let routed_exit = route.and_then(|route| sampler.map.survey.link_at(route.link));
    // The first ADD makes the link.
    let entrance = Link {
        name: network.gateway_link().unwrap_or("veth").into(),
        ..Link::default()
    };
    let place = Place {
        in_link: Some(&entrance),
        out_link: target.assumed_exit.or(routed_exit),
        ..sampler.map.place(Hook::Forward)
    };
    for sample in samples(Party::Elsewhere, range.end, target, &[DNS]) {
        let ways = sample.pass(sampler.map.firewall, &place);
        let Some(Verdict::Stops(way)) = ways.verdict() else {
            continue;
        };
        let Some(cause) = Cause::of(way).filter(|cause| !cause.picks_out_traffic()) else {
            continue;
        };
        if cause.yields_to_the_firewall_plugin() && network.has_plugin("firewall") {
            continue;
        }
        return Ok(Some(Hindrance {
            cause,
            traffic: Traffic::Outward,
            stops_the_answer: false,
            hides_the_pod: false,
            network,
            subnets: vec![range.subnet],
            pods: Vec::new(),
        }));
    }
    Ok(None)
}
