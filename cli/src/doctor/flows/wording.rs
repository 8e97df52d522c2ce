//! The finding for a hindrance.

use cleat_net::Family;

use super::hindrance::{Cause, Hindrance};
use super::samples::Traffic;
use crate::doctor::affected::{all_pods, names};
use crate::doctor::finding::Finding;
use crate::firewall::{Decision, Hook, Level};
use crate::journey::Obstacle;
use crate::survey::Survey;

pub fn finding(survey: &Survey, hindrance: &Hindrance) -> Finding<'static> {
    let network = hindrance.network;
    let name = &network.list.name;
    let mut finding = match &hindrance.cause {
        Cause::Rule(decision) => dropped(hindrance, decision),
        Cause::Untracked(decision) => Finding {
            check: "untracked",
            what: format!("The node's firewall keeps the traffic of pods on {name} from NAT"),
            evidence: format!("{} exempts it from conntrack", decision.cause()),
            remedy: "delete that rule, or limit it to traffic that needs no NAT".into(),
            ..Finding::default()
        },
        Cause::Other {
            obstacle,
            text,
            remedy,
        } => {
            let (check, what) = match obstacle {
                Obstacle::Uplink => ("uplink-down", "A link of the node does not carry"),
                Obstacle::Neighbour => ("no-neighbour", "ARP or neighbour discovery fails for"),
                Obstacle::Isolation => ("port-isolated", "Isolated ports stop"),
                _ => ("misrouted", "The node's routing does not carry"),
            };
            Finding {
                check,
                what: format!("{what} {}", traffic_in_words(hindrance)),
                evidence: text.clone(),
                remedy: remedy.clone(),
                ..Finding::default()
            }
        }
    };
    finding.affected =
        if hindrance.pods.len() < survey.pods_of(network).count() && !hindrance.pods.is_empty() {
            names(hindrance.pods.iter().copied())
        } else {
            all_pods(survey, network)
        };
    finding
}

fn traffic_in_words(hindrance: &Hindrance) -> String {
    let name = &hindrance.network.list.name;
    let traffic = match hindrance.traffic {
        Traffic::Outward => format!("what pods on {name} send"),
        Traffic::BetweenPods => return format!("the traffic between the pods on {name}"),
        Traffic::ToTheNode => format!("what pods on {name} send to the node"),
        Traffic::FromTheNode => format!("what the node sends to pods on {name}"),
        Traffic::ToHostPort => format!("calls to the host ports of pods on {name}"),
    };
    if hindrance.stops_the_answer {
        return format!("the answers to {traffic}");
    }
    traffic
}

fn dropped(hindrance: &Hindrance, decision: &Decision) -> Finding<'static> {
    let is_of_the_node = matches!(hindrance.traffic, Traffic::ToTheNode | Traffic::FromTheNode);
    let check = match decision.hook() {
        Hook::Input => "input-drop",
        Hook::Output => "output-drop",
        Hook::Prerouting if is_of_the_node => "input-drop",
        Hook::Postrouting if is_of_the_node => "output-drop",
        Hook::Prerouting | Hook::Forward | Hook::Postrouting => "forward-drop",
    };
    Finding {
        check,
        what: format!("The node's firewall drops {}", traffic_in_words(hindrance)),
        evidence: format!("{}, and no rule before that accepts them", decision.cause()),
        remedy: remedy(hindrance, decision),
        ..Finding::default()
    }
}

fn remedy(hindrance: &Hindrance, decision: &Decision) -> String {
    let network = hindrance.network;
    if hindrance.hides_the_pod {
        return "delete that rule, or change that policy: it sees the node's address in these \
                packets, so no rule for the pods' addresses lets them pass"
            .into();
    }
    let commands = accept_commands(hindrance, decision);
    if hindrance.cause.picks_out_traffic() {
        return format!("delete that rule, or run: {commands}");
    }
    if !hindrance.cause.yields_to_the_firewall_plugin() || !network.is_routed() {
        return commands;
    }
    if network.has_plugin("firewall") {
        return format!(
            "recreate the pods, if they are older than the list's firewall plugin, or run: {commands}"
        );
    }
    let place = network.place();
    format!(r#"add {{"type": "firewall"}} to {place} and recreate the pods, or run: {commands}"#)
}

/// They let through no more than the hook must.
fn accept_commands(hindrance: &Hindrance, decision: &Decision) -> String {
    let mut commands = Vec::new();
    for subnet in &hindrance.subnets {
        let ip = Family::of(subnet.ip()).pick("ip", "ip6");
        let mut accept =
            |iptables: &str, nft: &str| commands.push(decision.accept_command(iptables, nft));
        if hindrance.traffic == Traffic::ToHostPort && decision.hook() == Hook::Forward {
            accept("-m conntrack --ctstate DNAT", "ct status dnat");
            break;
        }
        if decision.hook() != Hook::Output {
            accept(&format!("-s {subnet}"), &format!("{ip} saddr {subnet}"));
        }
        if decision.hook() != Hook::Input {
            accept(&format!("-d {subnet}"), &format!("{ip} daddr {subnet}"));
        }
    }
    if decision.table.level == Level::Bridge {
        // The pods must also find each other's MACs.
        for question in ["ether type arp", "icmpv6 type 135-136"] {
            commands.push(decision.accept_command("", question));
        }
    }
    commands.join(" && ")
}
