//! The steps of a trace.

use std::net::SocketAddr;

use cleat_cni::{Cidr, Code, Error, Result};
use cleat_engine::record::Protocol;
use cleat_net::rtnl::Link;

use super::inside::arrival;
use super::narration::Report;
use super::pods::{self, Pods};
use super::{lost_nat, services};
use crate::firewall::Packet;
use crate::journey::{self, Map, Obstacle, Party, Stage, Stop, Way, Ways};
use crate::survey::{Entry, Survey};

pub struct Question<'a> {
    pub pod: &'a str,
    pub protocol: Protocol,
    pub destination: SocketAddr,
}

pub fn run(survey: &Survey, question: &Question) -> Result<Report> {
    let attachments = pods::find(survey, question.pod)?;
    let map = Map::of(survey)?;
    journey::note_blind_spots(&map)?;
    let pods = Pods::of(survey)?;
    let imagined_uplink = Link::default();
    let tracer = Tracer {
        map: &map,
        pods: &pods,
        imagined_uplink: &imagined_uplink,
    };
    let any_source = Cidr::host(question.destination.ip()).everything().ip();
    let call = Packet::new(question.protocol, any_source, question.destination);
    let ways = tracer
        .leave_the_first_pod(&attachments, call)?
        .try_then(|way| tracer.there_and_back(way))?;
    let name = attachments
        .first()
        .map(|pod| pod.name())
        .unwrap_or_default();
    Report::of(name, &call, &ways, survey.unchecked())
}

struct Tracer<'a, 's> {
    map: &'a Map<'a>,
    pods: &'a Pods<'s>,
    imagined_uplink: &'a Link,
}

impl<'a> Tracer<'a, '_> {
    fn leave_the_first_pod(&self, attachments: &[&Entry], call: Packet) -> Result<Ways<'a>> {
        for attachment in attachments {
            if let Some(inside) = self.pods.inside(attachment)? {
                return inside.send(self.map, Way::new(Party::Elsewhere, call));
            }
        }
        for station in &self.map.stations {
            let is_the_pods = attachments
                .iter()
                .any(|it| std::ptr::eq(*it, station.entry));
            if is_the_pods && let Some(source) = station.address(call.family()) {
                let packet = Packet::new(call.protocol, source, call.ends.destination);
                return Ok(Way::new(Party::Pod(station), packet).into());
            }
        }
        let family = call.family().pick("IPv4", "IPv6");
        let problem =
            format!("the pod's namespace cannot be found, nor a host link of it with {family}");
        Err(Error::new(Code::IO, problem))
    }

    fn there_and_back(&self, start: Way<'a>) -> Result<Ways<'a>> {
        let call = start.packet;
        let mut ways = journey::there_and_back(start.clone(), |way| self.one_way(way))?;
        if let [way] = &ways.0[..]
            && has_no_route(way)
            && let Some(refusal) = self.refusal_of_a_service(start)?
        {
            return Ok(refusal.into());
        }
        for way in &mut ways.0 {
            if let Some(stop) = services::in_vain(self.map.firewall, way, &call)? {
                way.end_before_the_answer(stop);
            } else if let Some(stop) = lost_nat::in_vain(self.map, self.pods, way, &call)? {
                way.end_before_the_answer(stop);
            }
        }
        Ok(ways)
    }

    /// kube-proxy refuses a call after routing. That is the cause to name, also where there is no route.
    fn refusal_of_a_service(&self, mut start: Way<'a>) -> Result<Option<Way<'a>>> {
        start.assumed_exit = Some(self.imagined_uplink);
        let mut ways = journey::across_the_node(self.map, start)?.0.into_iter();
        Ok(ways.find(|way| {
            matches!(&way.stop, Some(Stop::Dropped(decision)) if journey::service_of(decision).is_some())
        }))
    }

    fn one_way(&self, way: Way<'a>) -> Result<Ways<'a>> {
        let mut ways = Ways::default();
        match way.party {
            Party::Pod(station) if way.packet.is_answer => match self.pods.inside(station.entry)? {
                Some(inside) => ways = inside.send(self.map, way)?,
                None => ways.0.push(way),
            },
            _ => ways.0.push(way),
        }
        ways.try_then(|way| journey::across_the_node(self.map, way))?
            .try_then(|way| self.arrive(way))
    }

    fn arrive(&self, mut way: Way<'a>) -> Result<Ways<'a>> {
        match way.party {
            Party::Pod(station) => {
                if let Some(inside) = self.pods.inside(station.entry)? {
                    return inside.receive(station, way);
                }
            }
            Party::Node => way.say(Stage::Arrival, arrival("the node", &way.packet)?),
            Party::Outside(_) | Party::Elsewhere => {}
        }
        Ok(way.into())
    }
}

fn has_no_route(way: &Way) -> bool {
    let is_refused = matches!(
        way.stop,
        Some(Stop::Blocked {
            obstacle: Obstacle::Route,
            ..
        })
    );
    is_refused && !way.packet.is_answer
}
