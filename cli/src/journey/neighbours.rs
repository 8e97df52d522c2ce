//! Whether a pod and the node find each other's MAC. Without that, no packet is sent at all.

use std::net::{IpAddr, Ipv6Addr};

use cleat_cni::Mac;
use cleat_net::rtnl::Link;
use cleat_net::{Family, sysctl};

use super::map::Map;
use super::station::Station;
use super::way::{Obstacle, Party, Stop, Way, Ways};
use crate::firewall::{Decision, Discovery, Hook, Packet, Place};
use crate::output::shell_word;

// The values of `arp_ignore` with which the node answers only its own subnets, and nobody.
const ONLY_OWN_SUBNETS: u32 = 2;
const NOBODY: u32 = 8;

/// The pod asks for the MAC of its gateway.
pub(super) fn pod_finds_node<'a>(map: &'a Map, way: Way<'a>, pod: &Station) -> Ways<'a> {
    let family = way.packet.family();
    let (Some(caller), Some(gateway)) = (pod.address(family), map.address_on(pod.segment, family))
    else {
        return way.into();
    };
    let objection = match family {
        Family::V4 => objection_to_arp(map, pod.segment, caller),
        Family::V6 => objection_to_discovery(map, pod.segment, caller, gateway.ip()),
    };
    let Some(Objection { cause, remedy }) = objection else {
        return way.into();
    };
    let name = pod.entry.name();
    let text = format!("{name} cannot learn the MAC of {}: {cause}", gateway.ip());
    way.block(Obstacle::Neighbour, text, remedy)
}

/// The node uses an entry that someone has pinned, and does not ask.
pub(super) fn node_finds_pod<'a>(map: &Map, way: Way<'a>, pod: &Station) -> Ways<'a> {
    let ip = way.packet.destination();
    let (Some(pinned), Some(own)) = (map.pinned_mac(pod.segment, ip), pod.mac) else {
        return way.into();
    };
    if pinned == own {
        return way.into();
    }
    let text = format!(
        "the node has a permanent neighbour entry for {ip} with the MAC {}, and {} has {}",
        Mac(pinned),
        pod.entry.name(),
        Mac(own)
    );
    let link = shell_word(&pod.segment.name);
    let remedy = format!("ip neighbour del {ip} dev {link}");
    way.block(Obstacle::Neighbour, text, remedy)
}

struct Objection {
    cause: String,
    remedy: String,
}

fn objection_to_arp(map: &Map, link: &Link, caller: IpAddr) -> Option<Objection> {
    if link.has_no_arp {
        return Some(Objection {
            cause: format!("ARP is off on {}", link.name),
            remedy: format!("ip link set {} arp on", shell_word(&link.name)),
        });
    }
    let mut on_link = map.addresses.iter().filter(|own| own.link == link.index);
    let is_in_own_subnet = on_link.any(|own| own.network.contains(caller));
    // The larger of the two values counts.
    let (scope, value) = if link.arp_ignore > map.arp_ignore_of_all {
        (link.name.as_str(), link.arp_ignore)
    } else {
        ("all", map.arp_ignore_of_all)
    };
    let is_ignored = value == NOBODY || (value == ONLY_OWN_SUBNETS && !is_in_own_subnet);
    let setting = sysctl::dotted(&sysctl::of_link(Family::V4, scope, "arp_ignore"));
    is_ignored.then(|| Objection {
        cause: format!("{setting} is {value}"),
        remedy: format!("sysctl -w {}=1", shell_word(&setting)),
    })
}

fn objection_to_discovery(map: &Map, link: &Link, pod: IpAddr, node: IpAddr) -> Option<Objection> {
    let input = Place {
        in_link: Some(link),
        ..map.place(Hook::Input)
    };
    let output = Place {
        out_link: Some(link),
        ..map.place(Hook::Output)
    };
    let question = Packet::of_discovery(Discovery::Solicitation, pod, solicited_group(node));
    let answer = Packet::of_discovery(Discovery::Advertisement, node, pod);
    let drop = sure_drop(map, question, &input).or_else(|| sure_drop(map, answer, &output))?;
    let mut commands = Vec::new();
    for (in_iptables, in_nft) in [
        ("neighbour-solicitation", "nd-neighbor-solicit"),
        ("neighbour-advertisement", "nd-neighbor-advert"),
    ] {
        commands.push(drop.accept_command(
            &format!("-p ipv6-icmp --icmpv6-type {in_iptables}"),
            &format!("icmpv6 type {in_nft}"),
        ));
    }
    Some(Objection {
        cause: format!("neighbour discovery is dropped: {}", drop.cause()),
        remedy: commands.join(" && "),
    })
}

fn sure_drop<'a>(map: &'a Map, packet: Packet, place: &Place) -> Option<Decision<'a>> {
    let mut found = None;
    for way in Way::new(Party::Node, packet).pass(map.firewall, place).0 {
        let Some(Stop::Dropped(decision)) = way.stop else {
            return None;
        };
        found.get_or_insert(decision);
    }
    found
}

/// The multicast group in which an address is asked for. It has the last 24 bits of that.
fn solicited_group(ip: IpAddr) -> IpAddr {
    const PREFIX: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    match ip {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(PREFIX.to_bits() | ip.to_bits() & 0xff_ffff).into(),
        IpAddr::V4(_) => ip,
    }
}
