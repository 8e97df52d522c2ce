//! Host ports that another rule takes, that take a program's traffic, or that their pod cannot call.

use std::net::{IpAddr, SocketAddr};

use cleat_cni::{Result, text};
use cleat_engine::record::{Mapping, Protocol};
use cleat_net::Family;
use cleat_net::iptables::flavours_with_chain;
use cleat_net::listeners::{self, Listener};

use super::affected::new_pods;
use super::finding::{Finding, Findings, is_cut_off};
use super::surroundings::Uplink;
use crate::firewall::{Decision, Effect, Hook, Packet, Place};
use crate::journey::{self, Map, Obstacle, Party, Station, Stop, Verdict, Way};
use crate::survey::{Network, Survey};

/// No more of one pod's ports than this are followed through the rules.
const MOST_PORTS: usize = 1024;
/// Programs that open a socket on a host port only so that no other program does.
const RESERVERS: [&str; 7] = [
    "conmon", "conmonrs", "crio", "kubelet", "podman", "nerdctl", "cleat",
];

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_effect() {
        findings.extend(missing_mark_chain(survey, network)?);
    }
    if survey.entries.iter().all(|pod| pod.ports().is_empty()) {
        return Ok(());
    }
    let map = Map::of(survey)?;
    let mut pods: Vec<&Station> = map.stations.iter().collect();
    pods.retain(|pod| !pod.entry.ports().is_empty() && !is_cut_off(findings, pod.entry));
    for family in Family::BOTH {
        let uplink = Uplink::of(&map, family)?;
        for pod in pods.iter().filter(|pod| pod.address(family).is_some()) {
            if let Some(uplink) = &uplink {
                findings.extend(taken_port(&map, uplink, pod));
            }
            findings.extend(reset_mark(&map, pod, family)?);
        }
    }
    for (protocol, sockets) in [
        (Protocol::Tcp, listeners::tcp()?),
        (Protocol::Udp, listeners::udp()?),
    ] {
        findings.extend(shadowed_programs(&map, &pods, protocol, &sockets)?);
    }
    Ok(())
}

fn missing_mark_chain(survey: &Survey, network: &Network) -> Result<Option<Finding<'static>>> {
    let Some(stage) = network.stage("portmap") else {
        return Ok(None);
    };
    let Ok(Some(chain)) = stage.call.nested::<String>(&["externalSetMarkChain"]) else {
        return Ok(None);
    };
    if stage.call.nested(&["snat"]) == Ok(Some(false)) {
        return Ok(None);
    }
    let mut families: Vec<Family> = network.ranges().map(|it| Family::of(it.start)).collect();
    if families.is_empty() {
        families.push(Family::V4);
    }
    let mut lacking = None;
    for family in families {
        if flavours_with_chain(survey.node.nft()?, family, "nat", &chain)?.is_empty() {
            lacking = lacking.or(Some(family));
        }
    }
    Ok(lacking.map(|family| Finding {
        check: "mark-chain",
        what: format!("The chain {} does not exist", text::quoted(&chain)),
        evidence: format!(
            "{} of {} has it as externalSetMarkChain, and the nat table of {} lacks it",
            stage.key,
            network.place(),
            family.pick("iptables", "ip6tables")
        ),
        affected: format!("{} that has a host port: its ADD fails", new_pods(network)),
        remedy: "start the program that makes it, or take the key out of the list".into(),
        ..Finding::default()
    }))
}

fn is_published_on(port: &Mapping, ip: IpAddr) -> bool {
    let is_for =
        |host: IpAddr| host == ip || (host.is_unspecified() && host.is_ipv4() == ip.is_ipv4());
    port.host_ip.is_none_or(is_for)
}

fn call_to(port: &Mapping, source: IpAddr, address: IpAddr) -> Packet {
    Packet::new(
        port.protocol,
        source,
        SocketAddr::new(address, port.host_port),
    )
}

/// The first of the pod's ports whose calls from outside an earlier rule sends elsewhere.
fn taken_port(map: &Map, uplink: &Uplink, pod: &Station) -> Option<Finding<'static>> {
    let place = Place {
        in_link: Some(uplink.link),
        ..map.place(Hook::Prerouting)
    };
    let ports = pod.entry.ports();
    let name = pod.entry.name();
    if ports.len() > MOST_PORTS {
        let what =
            format!("whether other rules take host ports of {name}, after the first {MOST_PORTS}");
        map.survey.note_unchecked(what);
    }
    // A dead pod's rules are a finding of their own, and a container may have several attachments.
    let is_excused = |ip: IpAddr| {
        let mut holders = map
            .survey
            .entries
            .iter()
            .filter(|it| it.addresses().contains(&ip));
        pod.has_address(ip)
            || holders.any(|it| it.life().is_dead() || it.container == pod.entry.container)
    };
    let is_diverted =
        |way: &Way| way.redirection().is_some() && !is_excused(way.packet.destination());
    for port in ports.iter().take(MOST_PORTS) {
        let address = port.only_on().unwrap_or(uplink.address);
        if address.is_loopback()
            || address.is_ipv4() != uplink.address.is_ipv4()
            || !is_published_on(port, address)
        {
            continue;
        }
        let packet = call_to(port, uplink.neighbour, address);
        let ways = Way::new(Party::Outside(uplink.link), packet).pass(map.firewall, &place);
        if !ways.0.iter().all(is_diverted) {
            continue;
        }
        let way = ways.0.first()?;
        let (taker, evidence, remedy) = taker_in_words(way.redirection()?, way);
        return Some(Finding {
            check: "port-taken",
            what: format!("{taker} has taken the host port {port}"),
            evidence,
            affected: format!("calls to that port of {name}"),
            remedy,
            ..Finding::default()
        });
    }
    None
}

/// Who has taken a port, the evidence, and the remedy.
fn taker_in_words(decision: &Decision, way: &Way) -> (String, String, String) {
    let target = way.packet.ends.destination;
    let Some(service) = journey::service_of(decision) else {
        let evidence = format!("{} sends its calls to {target}", decision.cause());
        let remedy = "delete that rule, or give the pod another port".into();
        return ("An earlier rule".into(), evidence, remedy);
    };
    let kind = if service.is_node_port {
        "NodePort"
    } else {
        "address"
    };
    (
        format!("The {kind} of the Service {}", service.name),
        format!("kube-proxy's rules come first, and send its calls to endpoints such as {target}"),
        format!("give the pod or the Service {} another port", service.name),
    )
}

/// portmap marks a pod's call to its own host port, and masquerades what has the mark.
fn reset_mark(map: &Map, pod: &Station, family: Family) -> Result<Option<Finding<'static>>> {
    let (Some(source), Some(gateway)) = (pod.address(family), map.address_on(pod.segment, family))
    else {
        return Ok(None);
    };
    let mut ports = pod.entry.ports().into_iter();
    let Some(port) = ports.find(|port| is_published_on(port, gateway.ip())) else {
        return Ok(None);
    };
    let call = Way::new(Party::Pod(pod), call_to(&port, source, gateway.ip()));
    let ways = journey::across_the_node(map, call)?;
    let Some(Verdict::Stops(way)) = ways.verdict() else {
        return Ok(None);
    };
    if !matches!(
        way.stop,
        Some(Stop::Blocked {
            obstacle: Obstacle::OwnAddress,
            ..
        })
    ) {
        return Ok(None);
    }
    Ok(way.decisions().find_map(|decision| {
        let Effect::Unmark(bits) = decision.effect else {
            return None;
        };
        Some(Finding {
            check: "mark-reset",
            what: "A rule resets the packet mark that asks for masquerading".into(),
            evidence: format!("{} clears the mark {bits:#x}", decision.cause()),
            affected: format!(
                "calls to the own host port, such as those of {}",
                pod.entry.name()
            ),
            remedy: format!(
                "give that rule the mask {:#x}, so that it leaves this bit alone",
                !bits
            ),
            ..Finding::default()
        })
    }))
}

/// The programs of the node whose calls go to a pod.
fn shadowed_programs(
    map: &Map,
    pods: &[&Station],
    protocol: Protocol,
    sockets: &[Listener],
) -> Result<Vec<Finding<'static>>> {
    let mut shadowed = Vec::new();
    for pod in pods {
        for port in pod
            .entry
            .ports()
            .into_iter()
            .filter(|it| it.protocol == protocol)
        {
            let mut on_port = sockets
                .iter()
                .filter(|it| it.address.port() == port.host_port);
            if let Some(socket) = on_port.find(|socket| goes_to_pod(map, socket, &port, pod)) {
                shadowed.push((pod, port, socket));
            }
        }
    }
    if shadowed.is_empty() {
        return Ok(Vec::new());
    }
    let mut holders = listeners::holders(|name| RESERVERS.contains(&name))?;
    shadowed.retain(|(_, _, socket)| !holders.contains_key(&socket.inode));
    if !shadowed.is_empty() {
        holders = listeners::holders(|_| true)?;
    }
    let mut findings = Vec::new();
    for (pod, port, socket) in shadowed {
        let pod = pod.entry.name();
        let address = socket.address;
        let Some(program) = holders.get(&socket.inode) else {
            let what = format!("whose socket is on {address}, which is a host port of {pod}");
            map.survey.note_unchecked(what);
            continue;
        };
        findings.push(Finding {
            check: "port-shadows",
            what: format!("The host port {port} takes the traffic of a program of the node"),
            evidence: format!("{program} listens on {address}, and {pod} gets its calls"),
            affected: format!("the callers of {program}"),
            remedy: format!(
                "give {pod} another port, or a hostIP on which {program} does not listen"
            ),
            ..Finding::default()
        });
    }
    Ok(findings)
}

/// Whether the rules send the node's own call for the socket to the pod.
fn goes_to_pod(map: &Map, socket: &Listener, port: &Mapping, pod: &Station) -> bool {
    let bound = socket.address.ip();
    let mut addresses = vec![bound];
    if bound.is_unspecified() {
        // `::` usually takes IPv4 too.
        let own = map.addresses.iter().map(|own| own.network.ip());
        addresses = own.filter(|ip| bound.is_ipv6() || ip.is_ipv4()).collect();
    }
    addresses.into_iter().any(|address| {
        let passages = map
            .firewall
            .pass(&map.place(Hook::Output), call_to(port, address, address));
        passages
            .iter()
            .all(|it| pod.has_address(it.packet.destination()))
    })
}
