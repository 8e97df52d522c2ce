//! Putting the ways of a packet into words.

use std::net::SocketAddr;

use cleat_cni::{Code, Error, Result};
use serde::Serialize;

use super::services;
use crate::firewall::{Decision, Effect, Packet};
use crate::journey::{Obstacle, Stage, Step, Stop, Verdict, Way, Ways, service_of};
use crate::output::listed;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Stopped,
    /// Chance decides, as among the endpoints of a Service.
    Sometimes,
    /// It depends on a rule that cannot be judged.
    Unsure,
}

#[derive(Serialize)]
pub struct Line {
    pub step: &'static str,
    pub result: Outcome,
    pub detail: String,
}

#[derive(Serialize)]
pub struct Report {
    pub from: String,
    pub to: SocketAddr,
    pub protocol: &'static str,
    pub result: Outcome,
    /// The name of the Service that is called, and all of its endpoints that the rules choose among.
    pub service: Option<String>,
    pub endpoints: Vec<SocketAddr>,
    /// Of several ways, one that stops.
    pub steps: Vec<Line>,
    pub remedy: Option<String>,
    pub unchecked: Vec<String>,
}

impl Report {
    pub(super) fn of(
        from: String,
        call: &Packet,
        ways: &Ways,
        mut unchecked: Vec<String>,
    ) -> Result<Report> {
        let (result, way) = match ways.verdict() {
            Some(Verdict::Passes(way)) => (Outcome::Passed, way),
            Some(Verdict::Stops(way)) => (Outcome::Stopped, way),
            Some(Verdict::StopsSometimes(way)) => (Outcome::Sometimes, way),
            Some(Verdict::Unsure(way, rule)) => {
                unchecked.push(format!("what {} does to it", rule.describe()));
                (Outcome::Unsure, way)
            }
            None => {
                return Err(Error::new(
                    Code::IO,
                    "the packet's way could not be followed",
                ));
            }
        };
        let mut report = Report {
            from,
            to: call.ends.destination,
            protocol: call.protocol.name(),
            result,
            service: None,
            endpoints: endpoints(ways),
            steps: Vec::new(),
            remedy: None,
            unchecked,
        };
        for step in &way.steps {
            let (stage, detail) = match step {
                Step::Said(stage, text) => (*stage, text.clone()),
                Step::Decided(decision) => report.describe(decision),
            };
            report.add(stage, Outcome::Passed, detail);
        }
        report.end_with(way);
        Ok(report)
    }

    fn add(&mut self, stage: Stage, result: Outcome, detail: String) {
        let step = match stage {
            Stage::Route => "route",
            Stage::Link => "link",
            Stage::Bridge => "bridge",
            Stage::Nat => "NAT",
            Stage::Filter => "filter",
            Stage::WayOut => "way out",
            Stage::Arrival => "arrival",
            Stage::Answer => "answer",
        };
        self.steps.push(Line {
            step,
            result,
            detail,
        });
    }

    fn describe(&mut self, decision: &Decision) -> (Stage, String) {
        let Effect::Translate { before, after } = decision.effect else {
            let deed = match decision.effect {
                Effect::Accept => "accepts it".into(),
                Effect::Unmark(bits) => format!("clears its mark {bits:#x}"),
                Effect::Untrack => "exempts it from conntrack and NAT".into(),
                _ => "does something that cannot be followed".into(),
            };
            return (Stage::Filter, format!("{} {deed}", decision.cause()));
        };
        if before.destination == after.destination {
            let source = after.source.ip();
            return (
                Stage::Nat,
                format!("its source becomes {source}, by {}", decision.cause()),
            );
        }
        let target = after.destination;
        let Some(service) = service_of(decision) else {
            return (
                Stage::Nat,
                format!("it is sent on to {target}, by {}", decision.cause()),
            );
        };
        let mut text = format!(
            "the Service {} sends it to its endpoint {target}",
            service.name
        );
        if self.endpoints.len() > 1 {
            text += &format!(", one of {}", listed(&self.endpoints));
        }
        self.service = Some(service.name);
        (Stage::Nat, text)
    }

    fn end_with(&mut self, way: &Way) {
        match &way.stop {
            Some(Stop::Dropped(decision)) => self.end_with_drop(decision),
            Some(Stop::Blocked {
                obstacle,
                text,
                remedy,
            }) => {
                let stage = match obstacle {
                    Obstacle::PodLink | Obstacle::Neighbour => Stage::Link,
                    Obstacle::Isolation | Obstacle::Hairpin => Stage::Bridge,
                    Obstacle::Route => Stage::Route,
                    Obstacle::Uplink | Obstacle::Nobody => Stage::WayOut,
                    Obstacle::OwnAddress
                    | Obstacle::UntranslatedAnswer
                    | Obstacle::Untracked
                    | Obstacle::LostNat => Stage::Nat,
                };
                self.add(stage, Outcome::Stopped, text.clone());
                self.remedy = Some(remedy.clone());
            }
            Some(Stop::Unknown) | None => {}
        }
    }

    fn end_with_drop(&mut self, decision: &Decision) {
        let cause = decision.cause();
        let mut text = match decision.rule() {
            Some(_) => format!("it is dropped by {cause}"),
            None => format!("no rule accepts it, and {cause}"),
        };
        if let Some(service) = service_of(decision) {
            let name = service.name;
            text = format!(
                "the Service {name} has {}: {text}",
                service.lacks.unwrap_or("a rule against it")
            );
            self.remedy = Some(format!(
                "see why no pod of {name} is ready: kubectl describe service"
            ));
            self.service = Some(name);
        } else if let Some(mistake) = services::mistake_behind(decision) {
            text = format!("{mistake}: {text}");
            self.remedy = Some(services::SEE_SERVICES.into());
        }
        self.add(Stage::Filter, Outcome::Stopped, text);
    }
}

fn endpoints(ways: &Ways) -> Vec<SocketAddr> {
    let mut endpoints = Vec::new();
    for decision in ways.0.iter().filter_map(Way::redirection) {
        if let Effect::Translate { after, .. } = decision.effect
            && service_of(decision).is_some()
        {
            endpoints.push(after.destination);
        }
    }
    endpoints.sort();
    endpoints.dedup();
    endpoints
}
