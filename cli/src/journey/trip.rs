//! A packet's whole way from its sender, and its answer's way back.

use cleat_cni::Result;
use cleat_net::rtnl::Link;

use super::bridging::Entrance;
use super::map::Map;
use super::station::Station;
use super::way::{Obstacle, Party, Stage, Way, Ways};
use super::{neighbours, routing};
use crate::firewall::{Hook, Level, Place};
use crate::output::FIX_COMMAND;

/// Follows a packet with `one_way`, and then its answer.
pub fn there_and_back<'a>(
    start: Way<'a>,
    one_way: impl Fn(Way<'a>) -> Result<Ways<'a>>,
) -> Result<Ways<'a>> {
    let called = start.packet.ends.destination;
    one_way(start)?.try_then(|mut way| {
        way.receiver = Some(way.party);
        if matches!(way.party, Party::Elsewhere) {
            return Ok(way.into());
        }
        way.packet = way.packet.answer();
        let ends = way.packet.ends;
        way.say(
            Stage::Answer,
            format!("from {} to {}", ends.source, ends.destination),
        );
        Ok(one_way(way)?.then(|way| {
            let source = way.packet.ends.source;
            if !way.packet.flow.is_tracked && way.packet.flow.has_snat() {
                let text =
                    "the answer is exempt from conntrack, and so is not sent on to the caller";
                let remedy = "delete the rule that exempts it".into();
                return way.block(Obstacle::Untracked, text.into(), remedy);
            }
            if source == called || matches!(way.party, Party::Elsewhere) {
                return way.into();
            }
            let text = format!(
                "the answer comes from {source}, and not from {called}: it has skipped NAT"
            );
            let remedy = "load br_netfilter and turn on bridge-nf-call-iptables; see: cleat doctor";
            way.block(Obstacle::UntranslatedAnswer, text, remedy.into())
        }))
    })
}

/// One way, from the link of its sender to that of its receiver.
pub fn across_the_node<'a>(map: &'a Map, way: Way<'a>) -> Result<Ways<'a>> {
    match way.party {
        Party::Pod(station) => match station.lack_of_bridge() {
            Some(text) => Ok(way.block(Obstacle::PodLink, text, FIX_COMMAND.into())),
            None => way
                .over(station.host_link, Obstacle::PodLink)
                .try_then(|way| come_in(map, way, station.host_link, Some(station))),
        },
        Party::Outside(link) => {
            // An uplink that is a bridge gets the packet by its card.
            let card = map.other_port(link).filter(|_| link.is_bridge());
            come_in(map, way, card.unwrap_or(link), None)
        }
        Party::Node => routing::from_the_node(map, way),
        Party::Elsewhere => Ok(way.into()),
    }
}

fn come_in<'a>(
    map: &'a Map,
    way: Way<'a>,
    link: &'a Link,
    sender: Option<&'a Station>,
) -> Result<Ways<'a>> {
    let place = Place {
        in_link: Some(link),
        source_mac: sender.and_then(|sender| sender.mac),
        ..map.place(Hook::Prerouting)
    };
    let ways = way.pass(map.firewall, &place.at(Level::Link, Hook::Prerouting));
    let master = link.master.and_then(|index| map.survey.link_at(index));
    let Some(bridge) = master.filter(|master| master.is_bridge()) else {
        return ways
            .then(|way| match sender {
                Some(sender) => neighbours::pod_finds_node(map, way, sender),
                None => way.into(),
            })
            .say(
                Stage::Link,
                &format!("it comes to the node by {}", link.name),
            )
            .pass(map.firewall, &place)
            .try_then(|way| routing::after_prerouting(map, way, &place));
    };
    let entrance = Entrance {
        map,
        bridge,
        port: link,
        segment: sender.map_or(bridge, |sender| sender.segment),
        sender,
    };
    ways.try_then(|way| entrance.cross(way))
}
