//! The last part of a way: out of the node by one of its links.

use cleat_net::rtnl::Link;
use cleat_net::sysctl;

use super::map::Map;
use super::neighbours;
use super::station::Station;
use super::way::{Obstacle, Party, Stage, Way, Ways};
use crate::firewall::{Decision, Effect, Hook, Level, Place};

/// Sends a packet that the node has routed to `link`.
pub(super) fn by_link<'a>(map: &'a Map, way: Way<'a>, link: &'a Link) -> Ways<'a> {
    let destination = way.packet.destination();
    if let Some(station) = map.station_on(link, destination) {
        let ways = neighbours::node_finds_pod(map, way, station);
        return ways.then(|way| from_the_node_to(map, way, station));
    }
    if map.leads_only_to_pods(link) {
        return to_nobody(way, link);
    }
    to_the_outside(map, way, link)
}

fn from_the_node_to<'a>(map: &'a Map, way: Way<'a>, station: &'a Station) -> Ways<'a> {
    let Some(bridge) = station.bridge else {
        return to_pod(map, way, station);
    };
    let place = Place {
        out_link: Some(bridge),
        out_port: Some(station.host_link),
        ..map.place(Hook::Output)
    };
    way.over(station.segment, Obstacle::PodLink)
        .then(|way| egress(map, way, station.segment))
        .pass(map.firewall, &place.at(Level::Bridge, Hook::Output))
        .pass(map.firewall, &place.at(Level::Bridge, Hook::Postrouting))
        .then(|way| to_pod(map, way, station))
}

pub(super) fn to_pod<'a>(map: &'a Map, mut way: Way<'a>, station: &'a Station) -> Ways<'a> {
    let link = station.host_link;
    let pod = station.entry.name();
    let source = way.packet.source();
    if station.has_address(source) {
        let text =
            format!("it returns to {pod} from the pod's own address {source}, and is dropped");
        let remedy = "masquerade what a pod sends to its own service or host port".into();
        return way.block(Obstacle::OwnAddress, text, remedy);
    }
    way.party = Party::Pod(station);
    way.over(link, Obstacle::PodLink)
        .then(|way| egress(map, way, link))
        .say(Stage::WayOut, &format!("by {} to {pod}", link.name))
}

pub(super) fn to_the_outside<'a>(map: &'a Map, mut way: Way<'a>, link: &'a Link) -> Ways<'a> {
    let is_masqueraded = matches!(way.party, Party::Pod(sender) if sender.is_masqueraded());
    if is_masqueraded
        && !way.packet.flow.is_tracked
        && !way.packet.is_answer
        && link.master.is_none()
    {
        let text = "it is not masqueraded, since it is exempt from conntrack".into();
        return way.block(
            Obstacle::Untracked,
            text,
            "delete the rule that exempts it".into(),
        );
    }
    if let Some(text) = objection_to_new_source(map, &way, link) {
        let remedy = "give the node that address, or correct the rule that sets it".into();
        return way.block(Obstacle::Route, text, remedy);
    }
    way.party = Party::Outside(link);
    if way.assumed_exit.is_some() {
        return way.into();
    }
    let text = format!(
        "it leaves the node by {}, from {}",
        link.name,
        way.packet.source()
    );
    way.over(link, Obstacle::Uplink)
        .then(|way| egress(map, way, link))
        .say(Stage::WayOut, &text)
}

/// The router asks for an address of its own LAN by ARP. Any other it may well route to the node.
fn objection_to_new_source(map: &Map, way: &Way, link: &Link) -> Option<String> {
    let source = way.packet.source();
    if way.packet.is_answer || !way.packet.flow.has_snat() || map.is_local(source) {
        return None;
    }
    let mut on_link = map.addresses.iter().filter(|own| own.link == link.index);
    if !on_link.any(|own| own.network.contains(source)) || link.has_no_arp {
        return None;
    }
    let family = way.packet.family();
    let is_proxy = |scope: &str| {
        let setting = sysctl::of_link(family, scope, family.pick("proxy_arp", "proxy_ndp"));
        sysctl::read(&setting).is_ok_and(|value| value != "0")
    };
    if is_proxy("all") || is_proxy(&link.name) {
        return None;
    }
    let is_source_nat = |decision: &&Decision| matches!(decision.effect, Effect::Translate { before, after } if before.source != after.source);
    let rule = way.decisions().find(is_source_nat)?.cause();
    Some(format!(
        "no answer can come to {source}, which the node does not have, and which is set by {rule}"
    ))
}

pub(super) fn to_nobody<'a>(way: Way<'a>, link: &Link) -> Ways<'a> {
    let destination = way.packet.destination();
    let text = format!(
        "it goes to {}, where no running pod has {destination}",
        link.name
    );
    way.block(
        Obstacle::Nobody,
        text,
        format!("see: cleat ls {destination}"),
    )
}

fn egress<'a>(map: &'a Map, way: Way<'a>, link: &Link) -> Ways<'a> {
    let place = Place {
        level: Level::Link,
        out_link: Some(link),
        ..map.place(Hook::Postrouting)
    };
    way.pass(map.firewall, &place)
}
