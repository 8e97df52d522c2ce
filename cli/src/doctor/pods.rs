//! Running pods that the node no longer serves as their ADD left them.

use std::collections::BTreeMap;

use cleat_cni::{Errors, Result};
use cleat_engine::difference::{Cure, Difference, Part};
use cleat_engine::health::{self, Subject};

use super::affected::names;
use super::finding::{Finding, Findings};
use crate::output::{FIX_COMMAND, counted};
use crate::survey::{Entry, Survey, subjects};

/// The pods that have one kind of fault, with the first difference as the evidence.
struct Group<'a> {
    first: Difference,
    pods: Vec<&'a Entry>,
    subjects: Vec<Subject>,
}

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let engine = cleat_plugins::engine(&survey.node);
    let mut errors = Errors::default();
    let mut groups: BTreeMap<(Part, Option<String>), Group> = BTreeMap::new();
    let mut out_of_reach = Vec::new();
    for (pod, subject) in subjects::all(survey)? {
        let compared = health::compare(engine, &subject);
        let Some(comparison) = errors.note(compared.map_err(|error| error.within(pod.name())))
        else {
            continue;
        };
        if comparison.is_out_of_reach {
            out_of_reach.push(pod);
        }
        for difference in comparison.differences {
            let remedy = match &difference.cure {
                Cure::ByHand(remedy) => Some(remedy.clone()),
                Cure::Repair | Cure::None => None,
            };
            let group = groups.entry((difference.part, remedy)).or_insert(Group {
                first: difference,
                pods: Vec::new(),
                subjects: Vec::new(),
            });
            if group
                .subjects
                .last()
                .is_none_or(|last| last.owner != subject.owner)
            {
                group.pods.push(pod);
                group.subjects.push(subject.clone());
            }
        }
    }
    if !out_of_reach.is_empty() {
        let pods = names(out_of_reach);
        survey.note_unchecked(format!("the links of {pods}, whose namespace has no path"));
    }
    findings.extend(groups.into_values().map(|group| finding(survey, group)));
    errors.finish()
}

fn finding<'a>(survey: &'a Survey, group: Group<'a>) -> Finding<'a> {
    let Group {
        first,
        pods,
        subjects,
    } = group;
    let (check, what, suffering) = words_for(first.part);
    let mut finding = Finding {
        check,
        what: format!("{what} {}", counted(pods.len(), "running pod")),
        evidence: format!("for {}, {}", names(pods.first().copied()), first.text),
        affected: format!("{suffering} {}", names(pods.iter().copied())),
        remedy: FIX_COMMAND.into(),
        ..Finding::default()
    };
    let leaves_a_way = matches!(
        first.part,
        Part::Hairpin | Part::Mtu | Part::Loopback | Part::Limits
    );
    if !leaves_a_way {
        finding.cut_off = pods;
    }
    match first.cure {
        Cure::ByHand(remedy) => finding.remedy = remedy,
        Cure::Repair | Cure::None => {
            finding.repair = Some(Box::new(move || repair_all(survey, &subjects)))
        }
    }
    if first.part == Part::Forwarding {
        finding.remedy += "; and remove what turns it off in /etc/sysctl.d";
    }
    finding
}

fn repair_all(survey: &Survey, subjects: &[Subject]) -> Result<()> {
    let mut errors = Errors::default();
    for subject in subjects {
        errors.note(health::repair(cleat_plugins::engine(&survey.node), subject));
    }
    errors.finish()
}

/// The kind of finding, the start of its sentence, and what suffers.
fn words_for(part: Part) -> (&'static str, &'static str, &'static str) {
    const ALL: &str = "all traffic of";
    const BEYOND: &str = "all traffic with the node and beyond, of";
    match part {
        Part::Bridge => ("lost-bridge", "The node has lost the bridge of", ALL),
        Part::BridgeState => ("bridge-down", "A bridge is down under", ALL),
        Part::HostLink => (
            "host-link",
            "A host link is down or off its bridge, under",
            ALL,
        ),
        Part::Hairpin => (
            "hairpin-off",
            "Hairpin mode has been turned off for",
            "calls to the own service or host port, of",
        ),
        Part::PortOptions => (
            "port-options",
            "The bridge has lost a VLAN or an option of",
            "the traffic or the isolation of",
        ),
        Part::PortState => ("port-blocked", "The bridge passes nothing for", ALL),
        Part::Master => (
            "master-down",
            "The master is down under",
            "all traffic with the LAN, of",
        ),
        Part::Gateway => ("lost-gateway", "The node has lost the gateway of", BEYOND),
        Part::NodeRoute => ("lost-route", "The node has lost its route to", BEYOND),
        Part::Forwarding => (
            "forwarding-off",
            "The node does not forward for",
            "all traffic beyond the node, of",
        ),
        Part::Mtu => ("mtu", "A link is too small for", "large packets of"),
        Part::Interface => ("pod-link", "The interface is down or gone in", ALL),
        Part::Address => ("pod-address", "An address is lost in", ALL),
        Part::Route => (
            "pod-route",
            "A route is lost in",
            "the traffic on that route, of",
        ),
        Part::Rules => (
            "lost-rules",
            "The firewall has lost rules of",
            "the host ports and outgoing traffic of",
        ),
        Part::Loopback => (
            "loopback-ports",
            "Host ports do not answer on 127.0.0.1, for",
            "the node's calls to the host ports of",
        ),
        Part::Limits => (
            "lost-limit",
            "The node has lost the bandwidth limit of",
            "other pods, which share the node's links with",
        ),
    }
}
