//! The node as a router, and as a sender and receiver.

use cleat_cni::Result;
use cleat_net::rtnl::{Link, Route, RoutingQuestion};
use cleat_net::{Errno, Family, sysctl};

use super::delivery;
use super::map::Map;
use super::way::{Obstacle, Party, Stage, Way, Ways};
use crate::firewall::{Hook, Packet, Place};
use crate::output::{FIX_COMMAND, shell_word};

/// The value of `rp_filter` that wants the way back to be by the same link.
const STRICT: u8 = 1;

/// What to ask about a packet that the namespace itself sends.
pub fn question_about(packet: &Packet) -> RoutingQuestion {
    RoutingQuestion {
        destination: packet.destination(),
        source: Some(packet.source()).filter(|source| !source.is_unspecified()),
        in_link: None,
        mark: packet.mark.unwrap_or(0),
        protocol: packet.protocol.number(),
        port: packet.ends.destination.port(),
    }
}

pub fn refusal_in_words(reason: Errno) -> &'static str {
    match reason {
        Errno::ENETUNREACH => "there is no route",
        Errno::EHOSTUNREACH => "a route or routing rule says unreachable",
        Errno::EACCES => "a route or routing rule says prohibit",
        _ => "a route or routing rule says blackhole",
    }
}

/// Routes a packet that has passed prerouting at `place`.
pub(super) fn after_prerouting<'a>(map: &'a Map, way: Way<'a>, place: &Place) -> Result<Ways<'a>> {
    let destination = way.packet.destination();
    let mut question = question_about(&way.packet);
    match way.assumed_exit.filter(|_| !way.packet.flow.has_dnat()) {
        Some(_) if way.packet.is_answer => question.source = None,
        Some(exit) => return Ok(forward(map, way, place, exit)),
        None => question.in_link = place.in_link.map(|link| link.index),
    }
    let route = match map.survey.node.rtnl()?.decide_route(question)? {
        Ok(route) if route.local => return Ok(to_the_node(map, way, place)),
        Ok(route) => route,
        Err(reason) => return refuse(map, way, place.in_link, reason),
    };
    // The kernel's answer for IPv6 does not depend on this.
    if destination.is_ipv6() && !map.survey.node.rtnl()?.forwards(Family::V6)? {
        return Ok(forwarding_is_off(way, sysctl::forwarding(Family::V6)));
    }
    Ok(follow(map, way, &route, |way, link| {
        forward(map, way, place, link)
    }))
}

/// Sends a packet of the node's own.
pub(super) fn from_the_node<'a>(map: &'a Map, way: Way<'a>) -> Result<Ways<'a>> {
    let rtnl = map.survey.node.rtnl()?;
    let first_route = rtnl.decide_route(question_about(&way.packet))?.ok();
    let place = Place {
        out_link: first_route.and_then(|route| map.survey.link_at(route.link)),
        ..map.place(Hook::Output)
    };
    // A rule may change the destination or the mark, and the kernel then routes again.
    way.pass(map.firewall, &place).try_then(|way| {
        Ok(match rtnl.decide_route(question_about(&way.packet))? {
            Ok(route) if route.local => {
                let loopback = Place {
                    in_link: map.survey.link_at(route.link),
                    ..map.place(Hook::Input)
                };
                to_the_node(map, way, &loopback)
            }
            Ok(route) => follow(map, way, &route, |way, link| {
                leave(map, way, &map.place(Hook::Postrouting), link)
            }),
            Err(reason) => refuse(map, way, None, reason)?,
        })
    })
}

/// Goes on by the route's link, unless that leads away from the pod that has the destination.
fn follow<'a>(
    map: &'a Map,
    mut way: Way<'a>,
    route: &Route,
    onward: impl FnOnce(Way<'a>, &'a Link) -> Ways<'a>,
) -> Ways<'a> {
    let destination = way.packet.destination();
    let look = format!("ip route get {destination} fibmatch");
    let Some(link) = map.survey.link_at(route.link) else {
        let text = format!("the node's link to {destination} has just changed");
        return way.block(Obstacle::Nobody, text, "try again".into());
    };
    let mut text = format!("the node routes {destination} to {}", link.name);
    if let Some(gateway) = route.gateway {
        text += &format!(", via {gateway}");
    }
    if route.table != Route::MAIN_TABLE {
        text += &format!(", by table {}", route.table);
    }
    let is_direct = route.gateway.is_none_or(|gateway| gateway == destination);
    let is_delivered = is_direct && map.station_on(link, destination).is_some();
    let mut holders = map.stations_with(destination);
    if !is_delivered && let Some(meant) = holders.find(|it| it.is_routed()) {
        if let Some(text) = meant.lack_of_bridge() {
            return way.block(Obstacle::PodLink, text, FIX_COMMAND.into());
        }
        let pod = meant.entry.name();
        text += &format!(", but {pod} is directly on {}", meant.segment.name);
        let remedy = format!("remove the route, or the routing rule, that this shows: {look}");
        return way.block(Obstacle::Route, text, remedy);
    }
    way.say(Stage::Route, text);
    // A pod may be the router of others.
    match route
        .gateway
        .and_then(|gateway| map.station_on(link, gateway))
    {
        Some(router) if !is_direct => delivery::to_pod(map, way, router),
        _ => onward(way, link),
    }
}

fn to_the_node<'a>(map: &'a Map, mut way: Way<'a>, place: &Place) -> Ways<'a> {
    let text = format!("{} is an address of the node", way.packet.destination());
    way.say(Stage::Route, text);
    way.party = Party::Node;
    let input = Place {
        hook: Hook::Input,
        ..*place
    };
    way.pass(map.firewall, &input)
        .say(Stage::Filter, "it passes INPUT")
}

fn forward<'a>(map: &'a Map, way: Way<'a>, place: &Place, link: &'a Link) -> Ways<'a> {
    let forward = Place {
        hook: Hook::Forward,
        out_link: Some(link),
        ..*place
    };
    way.pass(map.firewall, &forward)
        .say(Stage::Filter, "it passes FORWARD")
        .then(|way| leave(map, way, place, link))
}

fn leave<'a>(map: &'a Map, way: Way<'a>, place: &Place, link: &'a Link) -> Ways<'a> {
    let postrouting = Place {
        hook: Hook::Postrouting,
        out_link: Some(link),
        ..*place
    };
    way.pass(map.firewall, &postrouting)
        .then(|way| delivery::by_link(map, way, link))
}

/// The kernel gives one error for several causes, so the settings are looked at.
fn refuse<'a>(map: &Map, way: Way<'a>, in_link: Option<&Link>, reason: Errno) -> Result<Ways<'a>> {
    let source = way.packet.source();
    let destination = way.packet.destination();
    let mut look = format!("ip route get {destination} from {source}");
    if let Some(link) = in_link {
        look += &format!(" iif {}", shell_word(&link.name));
    }
    if let Some(link) = in_link.filter(|_| source.is_ipv4()) {
        if reason == Errno::EHOSTUNREACH && setting(&link.name, "forwarding") == 0 {
            let name = match sysctl::read(sysctl::forwarding(Family::V4))?.as_str() {
                "0" => sysctl::forwarding(Family::V4).into(),
                _ => sysctl::of_link(Family::V4, &link.name, "forwarding"),
            };
            return Ok(forwarding_is_off(way, &name));
        }
        let may_be_the_source = matches!(reason, Errno::EXDEV | Errno::EINVAL);
        if may_be_the_source && let Some(text) = objection_to_source(map, &way.packet, link)? {
            let remedy = format!("mend the node's route to {source}; see: ip route get {source}");
            return Ok(way.block(Obstacle::Route, text, remedy));
        }
    }
    let why = refusal_in_words(reason);
    let text = format!("the node does not route from {source} to {destination}: {why}");
    let remedy = format!("mend the node's routes and routing rules, until this answers: {look}");
    Ok(way.block(Obstacle::Route, text, remedy))
}

fn objection_to_source(map: &Map, packet: &Packet, link: &Link) -> Result<Option<String>> {
    let source = packet.source();
    if map.is_local(source) {
        return Ok(Some(format!(
            "the node itself has the sender's address {source}"
        )));
    }
    let filter = setting("all", "rp_filter").max(setting(&link.name, "rp_filter"));
    let is_refused = match map.survey.node.rtnl()?.route_to(source)? {
        Some(way_back) => filter == STRICT && way_back.link != link.index,
        None => filter != 0,
    };
    let name = &link.name;
    Ok(is_refused.then(|| {
        format!("rp_filter on {name} drops it, since the node's route to {source} is not by {name}")
    }))
}

fn forwarding_is_off<'a>(way: Way<'a>, setting: &str) -> Ways<'a> {
    let name = sysctl::dotted(setting);
    let text = format!("the node does not forward: {name} is 0");
    let remedy = format!("sysctl -w {}=1", shell_word(&name));
    way.block(Obstacle::Route, text, remedy)
}

fn setting(link: &str, name: &str) -> u8 {
    let value = sysctl::read(&sysctl::of_link(Family::V4, link, name));
    value.ok().and_then(|text| text.parse().ok()).unwrap_or(0)
}
