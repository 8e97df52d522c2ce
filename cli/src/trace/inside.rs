//! The part of a way that lies in a pod: its routes and its own firewall.

use std::net::SocketAddr;

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_engine::record::Protocol;
use cleat_net::rtnl::{Address, Link, Route};
use cleat_net::{Family, Namespace, Rtnl, listeners};

use crate::firewall::{Firewall, Hook, Packet, Place};
use crate::journey::{
    Map, Obstacle, Party, Stage, Station, Way, Ways, question_about, refusal_in_words,
};
use crate::output::FIX_COMMAND;
use crate::survey::Entry;

pub struct Inside<'a> {
    entry: &'a Entry,
    namespace: Namespace,
    rtnl: Rtnl,
    links: Vec<Link>,
    addresses: Vec<Address>,
    firewall: Firewall,
}

impl<'a> Inside<'a> {
    pub fn open(entry: &'a Entry, namespace: Namespace) -> Result<Inside<'a>> {
        let rtnl = namespace.enter(Rtnl::open)??;
        Ok(Inside {
            entry,
            links: rtnl.links()?,
            addresses: rtnl.all_addresses()?,
            firewall: namespace.enter(|| Firewall::read(&Node::default()))??,
            rtnl,
            namespace,
        })
    }

    pub fn has_all_addresses(&self) -> bool {
        let place = Place::new(Hook::Input, &self.addresses);
        let mut addresses = self.entry.addresses_in_use().into_iter();
        addresses.all(|ip| place.is_local(ip))
    }

    fn link_at(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    /// Takes the packet out of the pod. A first packet gets its source here.
    pub fn send<'w>(&'w self, map: &'w Map, mut way: Way<'w>) -> Result<Ways<'w>> {
        let route = match self.rtnl.decide_route(question_about(&way.packet))? {
            Ok(route) => route,
            Err(reason) => return Ok(self.refuse(way, refusal_in_words(reason))),
        };
        if way.packet.source().is_unspecified() {
            let Some(source) = route.source else {
                return Ok(self.refuse(way, "it has no address to send from"));
            };
            way.packet = Packet::new(way.packet.protocol, source, way.packet.ends.destination);
        }
        let on_the_node = way.packet;
        way.packet = way.packet.in_a_pod();
        let place = Place {
            out_link: self.link_at(route.link),
            ..Place::new(Hook::Output, &self.addresses)
        };
        way.pass(&self.firewall, &place).try_then(|way| {
            let route = match self.rtnl.decide_route(question_about(&way.packet))? {
                Ok(route) => route,
                Err(reason) => return Ok(self.refuse(way, refusal_in_words(reason))),
            };
            let place = Place {
                out_link: self.link_at(route.link),
                ..Place::new(Hook::Postrouting, &self.addresses)
            };
            Ok(way.pass(&self.firewall, &place).then(|mut way| {
                way.packet = match on_the_node.is_answer {
                    true => on_the_node,
                    false => way.packet.in_a_pod(),
                };
                self.leave(map, way, &route)
            }))
        })
    }

    fn refuse<'w>(&self, way: Way<'w>, why: &str) -> Ways<'w> {
        let pod = self.entry.name();
        let text = format!("{pod} cannot send to {}: {why}", way.packet.destination());
        let family = Family::of(way.packet.destination());
        let given = self.entry.addresses_in_use();
        let remedy = if !given.is_empty() && given.iter().all(|ip| Family::of(*ip) != family) {
            let family = family.pick("IPv4", "IPv6");
            format!(
                "its network gives it no {family} address; add such a range, and recreate the pod"
            )
        } else {
            format!("{FIX_COMMAND} puts back a link, address or route that the pod has lost")
        };
        way.block(Obstacle::Route, text, remedy)
    }

    fn leave<'w>(&self, map: &'w Map, mut way: Way<'w>, route: &Route) -> Ways<'w> {
        let pod = self.entry.name();
        let destination = way.packet.destination();
        way.party = Party::Elsewhere;
        let Some(link) = self.link_at(route.link).filter(|_| !route.local) else {
            way.say(Stage::Route, format!("{destination} is in {pod} itself"));
            return way.into();
        };
        let mut text = format!("{pod} sends from {} by {}", way.packet.source(), link.name);
        if let Some(gateway) = route.gateway {
            text += &format!(", via {gateway}");
        }
        way.say(Stage::Route, text);

        let Some(station) = map.stations.iter().find(|it| self.is_far_end(link, it)) else {
            return self.bypass_the_node(map, way, link);
        };
        way.party = Party::Pod(station);
        if let Some(gateway) = route.gateway
            && station.is_routed()
            && station.lack_of_bridge().is_none()
            && map.leads_only_to_pods(station.segment)
            && !map.is_local(gateway)
            && map.station_on(station.segment, gateway).is_none()
        {
            let text = format!(
                "nothing on {} has the gateway {gateway}",
                station.segment.name
            );
            return way.block(Obstacle::Route, text, FIX_COMMAND.into());
        }
        way.into()
    }

    /// Whether the link is the far end of the station's host link, or a bridge of which that is a port.
    fn is_far_end(&self, link: &Link, station: &Station) -> bool {
        let end = station.host_link.peer.and_then(|index| self.link_at(index));
        let leads_there = |end: &Link| end.index == link.index || end.master == Some(link.index);
        station.entry.container == self.entry.container
            && end.is_some_and(|end| end.is_veth() && leads_there(end))
    }

    fn bypass_the_node<'w>(&self, map: &Map, way: Way<'w>, link: &Link) -> Ways<'w> {
        let name = &link.name;
        let kind = if link.kind.is_empty() {
            "card"
        } else {
            &link.kind
        };
        let destination = way.packet.destination();
        let mut on_master = map
            .addresses
            .iter()
            .filter(|own| Some(own.link) == link.peer);
        if ["macvlan", "ipvlan"].contains(&kind)
            && on_master.any(|own| own.network.ip() == destination)
        {
            let text =
                format!("a {kind} cannot reach {destination}, the address of its own master");
            let remedy = format!("give the node an address on a {kind} of its own");
            return way.block(Obstacle::Isolation, text, remedy);
        }
        let text =
            format!("{name} is a {kind}, whose packets do not pass the node's routes and rules");
        way.over(link, Obstacle::PodLink).say(Stage::WayOut, &text)
    }

    /// Takes in a packet that has come to the station's host link.
    pub fn receive<'w>(&'w self, station: &Station, mut way: Way<'w>) -> Result<Ways<'w>> {
        let pod = self.entry.name();
        let on_the_node = way.packet;
        way.packet = way.packet.in_a_pod();
        let place = Place {
            in_link: self.links.iter().find(|it| self.is_far_end(it, station)),
            ..Place::new(Hook::Prerouting, &self.addresses)
        };
        let input = Place {
            hook: Hook::Input,
            ..place
        };
        way.pass(&self.firewall, &place)
            .then(|way| {
                let destination = way.packet.destination();
                if !place.is_local(destination) {
                    let text = format!("{pod} does not have the address {destination}");
                    return way.block(Obstacle::Nobody, text, FIX_COMMAND.into());
                }
                way.pass(&self.firewall, &input)
            })
            .try_then(|mut way| {
                let packet = way.packet;
                let text = self.namespace.enter(|| arrival(&pod, &packet))??;
                way.say(Stage::Arrival, text);
                way.packet = on_the_node;
                Ok(way.into())
            })
    }
}

/// Says that `receiver`, which is the calling thread's namespace, gets the packet.
pub fn arrival(receiver: &str, packet: &Packet) -> Result<String> {
    if packet.is_answer {
        return Ok(format!("{receiver} gets the answer"));
    }
    let called = packet.ends.destination;
    if is_listened_for(packet.protocol, called)? {
        return Ok(format!("{receiver} listens on {called}"));
    }
    Ok(format!(
        "{receiver} gets it, but no program there listens on {called} now"
    ))
}

/// Asks the calling thread's namespace.
pub fn is_listened_for(protocol: Protocol, called: SocketAddr) -> Result<bool> {
    let sockets = match protocol {
        Protocol::Udp => listeners::udp()?,
        _ => listeners::tcp()?,
    };
    let takes_it = |bound: SocketAddr| {
        let is_for_all = bound.ip().is_unspecified() && (bound.is_ipv6() || called.is_ipv4());
        bound.port() == called.port() && (is_for_all || bound.ip() == called.ip())
    };
    Ok(sockets.iter().any(|socket| takes_it(socket.address)))
}
