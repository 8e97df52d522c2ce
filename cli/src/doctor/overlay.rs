//! A firewall that does not let an overlay's own packets in or out.

use std::net::SocketAddr;

use cleat_cni::Result;
use cleat_engine::record::Protocol;
use cleat_net::Family;
use cleat_net::rtnl::Link;

use super::finding::{Finding, Findings};
use super::surroundings::distant;
use crate::firewall::{Decision, Hook, Packet, Place};
use crate::journey::{Map, Party, Stop, Verdict, Way};
use crate::survey::Survey;

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let mut overlays = Vec::new();
    for network in survey.in_use() {
        overlays.extend(survey.overlays_of(network)?);
    }
    if overlays.is_empty() {
        return Ok(());
    }
    let map = Map::of(survey)?;
    for overlay in overlays {
        let Some(port) = overlay.tunnel_port else {
            continue;
        };
        let Some(drop) = sure_drop(&map, overlay, port) else {
            continue;
        };
        let name = &overlay.name;
        findings.push(Finding {
            check: "overlay-blocked",
            what: format!(
                "The node's firewall blocks UDP port {port}, which the overlay {name} uses"
            ),
            evidence: drop.cause(),
            affected: "all traffic between this node's pods and other nodes' pods".into(),
            remedy: drop.accept_command(
                &format!("-p udp --dport {port}"),
                &format!("udp dport {port}"),
            ),
            ..Finding::default()
        });
    }
    Ok(())
}

/// The decision that drops the overlay's packets, whichever node they come from or go to.
fn sure_drop<'a>(map: &'a Map, overlay: &Link, port: u16) -> Option<Decision<'a>> {
    let underlay = overlay.underlay.and_then(|index| map.survey.link_at(index));
    // flannel names its IPv6 overlay flannel-v6.1.
    let family = if overlay.name.contains("v6") {
        Family::V6
    } else {
        Family::V4
    };
    let other_node = distant(family);
    let own = underlay.and_then(|link| map.address_on(link, family));
    let this_node = own.map_or(other_node, |own| own.ip());
    let packet = |source, destination| Packet {
        stranger: Some(other_node),
        ..Packet::new(Protocol::Udp, source, SocketAddr::new(destination, port))
    };

    let incoming = |hook| Place {
        in_link: underlay,
        ..map.place(hook)
    };
    let outgoing = |hook| Place {
        out_link: underlay,
        ..map.place(hook)
    };
    for (packet, place) in [
        (packet(other_node, this_node), incoming(Hook::Prerouting)),
        (packet(other_node, this_node), incoming(Hook::Input)),
        (packet(this_node, other_node), outgoing(Hook::Output)),
        (packet(this_node, other_node), outgoing(Hook::Postrouting)),
    ] {
        let ways = Way::new(Party::Node, packet).pass(map.firewall, &place);
        if let Some(Verdict::Stops(way)) = ways.verdict()
            && let Some(Stop::Dropped(decision)) = &way.stop
        {
            return Some(decision.clone());
        }
    }
    None
}
