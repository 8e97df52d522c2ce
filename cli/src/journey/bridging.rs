//! A packet that comes in by a port of a bridge.

use cleat_cni::Result;
use cleat_net::rtnl::Link;

use super::map::Map;
use super::station::Station;
use super::way::{Obstacle, Stage, Way, Ways};
use super::{delivery, neighbours, routing};
use crate::firewall::{Hook, Level, Place};
use crate::output::shell_word;

/// Where the packet has come in.
#[derive(Clone, Copy)]
pub(super) struct Entrance<'a> {
    pub map: &'a Map<'a>,
    pub bridge: &'a Link,
    pub port: &'a Link,
    /// The link on which the node's routing gets what the bridge passes up.
    pub segment: &'a Link,
    pub sender: Option<&'a Station<'a>>,
}

impl<'a> Entrance<'a> {
    pub fn cross(self, way: Way<'a>) -> Result<Ways<'a>> {
        let firewall = self.map.firewall;
        let bridge = &self.bridge.name;
        let port = &self.port.name;
        if self.bridge.up && !self.port.forwarding {
            let text = format!("{bridge} does not forward for its port {port}");
            let remedy = format!("see: bridge link show dev {}", shell_word(port));
            return Ok(way.block(Obstacle::PodLink, text, remedy));
        }
        // The sender chose the next hop before any rule changed the destination.
        let is_for_the_node = self.is_addressed_to_the_node(&way);
        let first_destination = way.packet.destination();
        let calls_firewall = self.calls_firewall(&way);

        let mut ways = way
            .over(self.bridge, Obstacle::PodLink)
            .say(Stage::Bridge, &format!("it enters {bridge} by {port}"))
            .pass(firewall, &self.place(Level::Bridge, Hook::Prerouting));
        if calls_firewall {
            ways = ways.pass(firewall, &self.place(Level::Ip, Hook::Prerouting));
        }
        ways.try_then(|way| {
            let destination = way.packet.destination();
            let stays_on_bridge = if destination == first_destination {
                !is_for_the_node
            } else {
                // br_netfilter bridges a packet that NAT has given an address on the same bridge.
                let route = self.map.survey.node.rtnl()?.route_to(destination)?;
                route.is_some_and(|route| !route.local && route.link == self.bridge.index)
            };
            if stays_on_bridge {
                return self.forward(way);
            }
            let ways = match self.sender {
                Some(sender) if is_for_the_node => {
                    neighbours::pod_finds_node(self.map, way, sender)
                }
                _ => way.into(),
            };
            ways.try_then(|way| self.pass_up(way))
        })
    }

    fn calls_firewall(&self, way: &Way) -> bool {
        self.map.calls_firewall(self.bridge, way.packet.family())
    }

    fn place(&self, level: Level, hook: Hook) -> Place<'a> {
        Place {
            level,
            in_link: Some(self.bridge),
            in_port: Some(self.port),
            source_mac: self.sender.and_then(|sender| sender.mac),
            ..self.map.place(hook)
        }
    }

    /// Whether the frame has the node's MAC as its destination.
    fn is_addressed_to_the_node(&self, way: &Way) -> bool {
        let destination = way.packet.destination();
        let Some(sender) = self.sender else {
            return self.map.is_local(destination) || self.receiver(way).is_none();
        };
        if sender.has_on_link(destination) {
            return self.map.is_local(destination);
        }
        match sender.network {
            Some(network) if network.veth_plugin.is_some() => network.is_routed(),
            _ => self
                .map
                .address_on(self.segment, way.packet.family())
                .is_some(),
        }
    }

    fn receiver(&self, way: &Way) -> Option<&'a Station<'a>> {
        let destination = way.packet.destination();
        if self.sender.is_some() {
            return self.map.station_on(self.segment, destination);
        }
        let mut holders = self.map.stations_with(destination);
        holders.find(|station| station.host_link.master == Some(self.bridge.index))
    }

    fn pass_up(&self, way: Way<'a>) -> Result<Ways<'a>> {
        let firewall = self.map.firewall;
        let calls_firewall = self.calls_firewall(&way);
        let routed = Place {
            in_link: Some(self.segment),
            in_port: calls_firewall.then_some(self.port),
            ..self.place(Level::Ip, Hook::Prerouting)
        };
        let mut ways = way
            .pass(firewall, &self.place(Level::Bridge, Hook::Input))
            .pass(firewall, &routed.at(Level::Link, Hook::Prerouting));
        if !calls_firewall {
            ways = ways.pass(firewall, &routed);
        }
        ways.try_then(|way| routing::after_prerouting(self.map, way, &routed))
    }

    fn forward(&self, way: Way<'a>) -> Result<Ways<'a>> {
        let receiver = self.receiver(&way);
        let exit = match receiver {
            Some(station) => station.host_link,
            None => match self.map.other_port(self.bridge) {
                Some(port) => port,
                None => return Ok(delivery::to_nobody(way, self.bridge)),
            },
        };
        let name = &exit.name;
        let returns = exit.index == self.port.index;
        if returns && !exit.hairpin && self.bridge.promiscuous {
            // The node gets a copy, and routes that back.
            return self.pass_up(way);
        }
        if returns && !exit.hairpin {
            let text =
                format!("it would leave by {name}, where it came in, and hairpin is off there");
            let remedy = format!("bridge link set dev {} hairpin on", shell_word(name));
            return Ok(way.block(Obstacle::Hairpin, text, remedy));
        }
        if exit.isolated && self.port.isolated {
            let text = format!("the ports {} and {name} are both isolated", self.port.name);
            let remedy = if self.sender.is_some_and(Station::is_meant_to_be_isolated) {
                "take portIsolation or ingressPolicy out of the list, if that is not meant".into()
            } else {
                format!("bridge link set dev {} isolated off", shell_word(name))
            };
            return Ok(way.block(Obstacle::Isolation, text, remedy));
        }
        let ways = self.through_hooks(way, exit);
        Ok(ways.then(|way| match receiver {
            Some(station) => delivery::to_pod(self.map, way, station),
            None => delivery::to_the_outside(self.map, way, exit),
        }))
    }

    fn through_hooks(&self, way: Way<'a>, exit: &'a Link) -> Ways<'a> {
        let firewall = self.map.firewall;
        let calls_firewall = self.calls_firewall(&way);
        let place = Place {
            out_link: Some(self.bridge),
            out_port: Some(exit),
            ..self.place(Level::Bridge, Hook::Forward)
        };
        let mut ways = way.pass(firewall, &place);
        if calls_firewall {
            ways = ways
                .pass(firewall, &place.at(Level::Ip, Hook::Forward))
                .say(Stage::Filter, "it passes FORWARD, by way of br_netfilter");
        }
        ways = ways.pass(firewall, &place.at(Level::Bridge, Hook::Postrouting));
        if calls_firewall {
            ways = ways.pass(firewall, &place.at(Level::Ip, Hook::Postrouting));
        }
        let text = format!("{} forwards it to {}", self.bridge.name, exit.name);
        ways.say(Stage::Bridge, &text)
    }
}
