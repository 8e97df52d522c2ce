//! The last part of a way: out of the node by one of its links.

use cleat_net::rtnl::Link;

use super::map::Map;
use super::station::Station;
use super::way::{Obstacle, Party, Stage, Way, Ways};
use crate::firewall::{Hook, Level, Place};

/// Sends a packet that the node has routed to `link`.
pub(super) fn by_link<'a>(map: &'a Map, way: Way<'a>, link: &'a Link) -> Ways<'a> {
    let destination = way.packet.destination();
    if let Some(station) = map.station_on(link, destination) {
        return from_the_node_to(map, way, station);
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
