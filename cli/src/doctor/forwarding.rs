//! A node that does not forward its pods' packets, or does not let the overlay's in and out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cleat_cni::{Cidr, Result};
use cleat_net::rtnl::Link;
use cleat_net::{Family, sysctl};

use super::filter::{Block, Firewall, Hook, Packet};
use super::finding::{FIX, all_pods, names};
use super::{Finding, Findings};
use crate::survey::{Entry, Network, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let routed = || survey.in_use().filter(|network| network.is_routed());
    for (network, family) in
        routed().flat_map(|network| Family::BOTH.map(|family| (network, family)))
    {
        findings.extend(switched_off(survey, network, family));
    }
    if routed().next().is_none() {
        return Ok(());
    }
    let firewall = Firewall::read(survey.node.nft()?)?;
    for network in routed() {
        for family in Family::BOTH {
            findings.extend(dropped(survey, network, family, &firewall)?);
        }
        for overlay in survey.overlays_of(network)? {
            findings.extend(
                [Hook::Input, Hook::Output]
                    .into_iter()
                    .find_map(|hook| blocked(survey, overlay, hook, &firewall)),
            );
        }
    }
    Ok(())
}

fn running<'a>(
    survey: &'a Survey,
    network: &Network,
    family: Family,
) -> impl Iterator<Item = (&'a Entry, IpAddr)> {
    let linked = survey.pods_of(network).filter(|pod| pod.link.is_some());
    linked.filter_map(move |pod| {
        Some((
            pod,
            pod.addresses()
                .into_iter()
                .find(|ip| Family::of(*ip) == family)?,
        ))
    })
}

/// ADD turns forwarding on, so only a node that has pods can have lost it.
fn switched_off<'a>(survey: &'a Survey, network: &Network, family: Family) -> Option<Finding<'a>> {
    running(survey, network, family).next()?;
    let of_link = network
        .gateway_link()
        .filter(|_| family == Family::V4)
        .map(|link| sysctl::of_link(family, &link, "forwarding"));
    let is_off = |name: &String| sysctl::read(name).is_ok_and(|value| value == "0");
    let name = [sysctl::forwarding(family).into()]
        .into_iter()
        .chain(of_link)
        .find(is_off)?;
    let dotted = sysctl::dotted(&name);
    Some(Finding {
        check: "forwarding-off",
        what: format!("The node does not forward {}", family.pick("IPv4", "IPv6")),
        evidence: format!("{dotted} is 0"),
        affected: all_pods(survey, network),
        remedy: format!(
            "sysctl -w {dotted}=1 (or {FIX}), and remove what turns it off in /etc/sysctl.d"
        ),
        ..Finding::repaired_by(move || {
            sysctl::ensure(&name, "1")?;
            survey
                .node
                .repaired(format!("set {} to 1", sysctl::dotted(&name)));
            Ok(())
        })
    })
}

/// A pod's DNS query to another node's pod or, outside a cluster, to an address of the documentation's.
fn query(survey: &Survey, network: &Network, source: IpAddr) -> Result<Packet> {
    let family = Family::of(source);
    let far = family.pick(
        Ipv4Addr::new(203, 0, 113, 1).into(),
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into(),
    );
    let in_cluster = network
        .cluster()
        .into_iter()
        .find(|cluster| cluster.contains(source))
        .map(Cidr::last);
    let destination = in_cluster.unwrap_or(far);
    let routed_by = survey
        .node
        .rtnl()?
        .route_to(destination)?
        .and_then(|route| survey.link_at(route.link));
    let way_out = survey
        .overlays_of(network)?
        .into_iter()
        .next()
        .filter(|_| in_cluster.is_some())
        .or(routed_by);
    Ok(Packet {
        family,
        source: Some(source),
        destination: Some(destination),
        from: network.gateway_link(),
        to: Some(way_out.map_or("eth0".into(), |link| link.name.clone())),
        port: 53,
    })
}

fn dropped(
    survey: &Survey,
    network: &Network,
    family: Family,
    firewall: &Firewall,
) -> Result<Option<Finding<'static>>> {
    let (range, opened) = (
        network.ranges().find(|it| Family::of(it.start) == family),
        network.has_plugin("firewall"),
    );
    let pods: Vec<(&Entry, IpAddr)> = running(survey, network, family).collect();
    let Some(source) = pods
        .first()
        .map(|(_, ip)| *ip)
        .or(range.map(|range| range.end))
    else {
        return Ok(None);
    };
    let packet = query(survey, network, source)?;
    // A rule that picks out some traffic is the admin's policy. The plugin opens iptables for a pod to come.
    let block = |source, to_come: bool| {
        let packet = Packet {
            source: Some(source),
            ..packet.clone()
        };
        firewall
            .blocks(Hook::Forward, &packet)
            .find(|block| block.is_wholesale && !(to_come && opened && block.is_iptables))
    };
    let (cut_off, blocks): (Vec<&Entry>, Vec<Block>) = pods
        .iter()
        .filter_map(|(pod, ip)| Some((*pod, block(*ip, pod.is_starting())?)))
        .unzip();
    let Some(block) = blocks
        .into_iter()
        .next()
        .or_else(|| block(source, true).filter(|_| pods.is_empty()))
    else {
        return Ok(None);
    };
    let (subnet, ip) = (
        range.map_or(Cidr::host(source), |range| range.subnet),
        family.pick("ip", "ip6"),
    );
    let accept = ["s", "d"].map(|end| {
        block.accepting(
            &format!("-{end} {subnet}"),
            &format!("{ip} {end}addr {subnet}"),
        )
    });
    let by_plugin = match (block.is_iptables, opened) {
        (false, _) => String::new(),
        (true, false) => format!(
            r#"add {{"type": "firewall"}} to {} and recreate the pods, or run: "#,
            network.file.display()
        ),
        (true, true) => {
            "recreate the pods, if they are older than the list's firewall plugin, or run: ".into()
        }
    };
    Ok(Some(Finding {
        check: "forward-drop",
        what: format!(
            "The node's firewall drops what pods on {} send",
            network.list.name
        ),
        evidence: format!("{}, and no rule before that accepts them", block.cause),
        affected: if cut_off.len() < pods.len() {
            names(cut_off)
        } else {
            all_pods(survey, network)
        },
        remedy: format!("{by_plugin}{}", accept.join(" && ")),
        ..Finding::default()
    }))
}

fn blocked(
    survey: &Survey,
    overlay: &Link,
    hook: Hook,
    firewall: &Firewall,
) -> Option<Finding<'static>> {
    let (port, underlay) = (
        overlay.tunnel_port?,
        overlay.underlay.and_then(|index| survey.link_at(index)),
    );
    let (link, family) = (
        underlay.map(|link| link.name.clone()),
        if overlay.name.contains("v6") {
            Family::V6
        } else {
            Family::V4
        },
    );
    let (from, to) = if hook == Hook::Input {
        (link, None)
    } else {
        (None, link)
    };
    let packet = Packet {
        family,
        source: None,
        destination: None,
        from,
        to,
        port,
    };
    let block = firewall.blocks(hook, &packet).next()?;
    Some(Finding {
        check: "overlay-blocked",
        what: format!(
            "The node's firewall blocks UDP port {port}, which the overlay {} uses",
            overlay.name
        ),
        affected: "all traffic between this node's pods and other nodes' pods".into(),
        remedy: block.accepting(
            &format!("-p udp --dport {port}"),
            &format!("udp dport {port}"),
        ),
        evidence: block.cause,
        ..Finding::default()
    })
}
