//! Following the samples of every pod.

use cleat_cni::{Cidr, Result};
use cleat_net::Family;
use cleat_net::rtnl::Link;

use super::hindrance::{self, Cause, Hindrance};
use super::samples::{Flow, Sampler, Traffic};
use super::{first_pod, wording};
use crate::doctor::finding::{Findings, is_cut_off};
use crate::firewall::Rule;
use crate::journey::{
    Map, Station, Verdict, Way, across_the_node, note_blind_spots, there_and_back,
};
use crate::survey::{Network, Survey};

/// The summary names no more rules than this as unchecked.
const MOST_DOUBTS: usize = 4;

pub fn check<'s>(survey: &'s Survey, findings: &mut Findings<'s>) -> Result<()> {
    let mut networks: Vec<&Network> = survey.in_use().collect();
    networks.retain(|network| network.veth_plugin.is_some());
    if networks.is_empty() {
        return Ok(());
    }
    let map = Map::of(survey)?;
    note_blind_spots(&map)?;
    let imagined_uplink = Link {
        name: "eth0".into(),
        ..Link::default()
    };
    let samplers = [
        Sampler::new(&map, Family::V4, &imagined_uplink)?,
        Sampler::new(&map, Family::V6, &imagined_uplink)?,
    ];
    let mut examination = Examination {
        map: &map,
        hindrances: Vec::new(),
        doubts: Vec::new(),
    };
    for network in networks {
        let mut pods: Vec<&Station> = map.stations.iter().collect();
        pods.retain(|pod| pod.entry.network == *network.list.name);
        let has_pods = !pods.is_empty();
        pods.retain(|pod| !is_cut_off(findings, pod.entry));
        for sampler in &samplers {
            examination.follow_all(sampler, network, &pods)?;
            if !has_pods && network.is_routed() {
                examination.add(first_pod::hindrance(sampler, network)?);
            }
            let has_family = pods.iter().any(|pod| pod.address(sampler.family).is_some());
            if has_family && network.is_routed() && !sampler.has_default_route() {
                let family = sampler.family.pick("IPv4", "IPv6");
                survey.note_unchecked(format!(
                    "the way beyond the node, which has no default route for {family}"
                ));
            }
        }
    }
    for rule in examination.doubts.iter().take(MOST_DOUBTS) {
        survey.note_unchecked(format!(
            "what {} does to the pods' traffic",
            rule.describe()
        ));
    }
    let hindrances = examination.hindrances.iter();
    findings.extend(hindrances.map(|hindrance| wording::finding(survey, hindrance)));
    Ok(())
}

struct Examination<'a> {
    map: &'a Map<'a>,
    hindrances: Vec<Hindrance<'a>>,
    /// The rules on which it depends whether some traffic passes.
    doubts: Vec<&'a Rule>,
}

impl<'a> Examination<'a> {
    fn add(&mut self, found: Option<Hindrance<'a>>) {
        if let Some(found) = found {
            hindrance::merge(&mut self.hindrances, found);
        }
    }

    /// Each pod calls the next, so the work grows with the pods and not with their pairs.
    fn follow_all(
        &mut self,
        sampler: &Sampler<'a>,
        network: &'a Network,
        pods: &[&'a Station],
    ) -> Result<()> {
        let next_pods = pods.iter().cycle().skip(1);
        for (pod, next) in pods.iter().zip(next_pods) {
            let neighbour = Some(*next).filter(|next| !next.is(pod));
            for flow in sampler.flows_of(pod, neighbour)? {
                let traffic = flow.traffic;
                let Some(way) = self.first_of_all_stopped(flow)? else {
                    continue;
                };
                let cause = Cause::of(&way).filter(|cause| is_a_fault(cause, traffic, pod));
                let mut addresses = pod.addresses.iter();
                let address = addresses.find(|it| Family::of(it.ip()) == sampler.family);
                self.add(cause.map(|cause| Hindrance {
                    cause,
                    traffic,
                    stops_the_answer: way.packet.is_answer,
                    hides_the_pod: !pod.has_address(way.packet.source())
                        && !pod.has_address(way.packet.destination()),
                    network,
                    subnets: address.copied().map(Cidr::subnet).into_iter().collect(),
                    pods: vec![pod.entry],
                }));
            }
        }
        Ok(())
    }

    fn first_of_all_stopped(&mut self, flow: Flow<'a>) -> Result<Option<Way<'a>>> {
        let mut first_stopped = None;
        let mut doubt = None;
        for sample in flow.samples {
            let ways = there_and_back(sample, |way| across_the_node(self.map, way))?;
            // If no rule takes the call to a host port, the port is private or is another check's.
            let is_for_the_node = |way: &Way| way.redirection().is_none();
            if flow.traffic == Traffic::ToHostPort && ways.0.iter().all(is_for_the_node) {
                continue;
            }
            match ways.verdict() {
                Some(Verdict::Stops(way)) => first_stopped = first_stopped.or(Some(way.clone())),
                Some(Verdict::Unsure(_, rule)) => doubt = doubt.or(Some(rule)),
                Some(Verdict::Passes(_) | Verdict::StopsSometimes(_)) | None => return Ok(None),
            }
        }
        let Some(rule) = doubt else {
            return Ok(first_stopped);
        };
        if !self.doubts.iter().any(|known| std::ptr::eq(*known, rule)) {
            self.doubts.push(rule);
        }
        Ok(None)
    }
}

fn is_a_fault(cause: &Cause, traffic: Traffic, pod: &Station) -> bool {
    let has_firewall_plugin = pod.network.is_some_and(|it| it.has_plugin("firewall"));
    if has_firewall_plugin && pod.entry.is_starting() && cause.yields_to_the_firewall_plugin() {
        return false;
    }
    if cause.is_isolation() && pod.is_meant_to_be_isolated() {
        return false;
    }
    // Kubernetes promises that pods reach each other. Elsewhere, admins often keep them apart.
    let may_be_meant = match traffic {
        Traffic::BetweenPods => !pod.entry.is_kubernetes_pod(),
        Traffic::ToHostPort => true,
        Traffic::Outward | Traffic::ToTheNode | Traffic::FromTheNode => false,
    };
    !(may_be_meant && cause.picks_out_traffic())
}
