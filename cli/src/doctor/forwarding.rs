//! A firewall that does not forward the pods' packets, or does not let the overlay's in and out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cleat_cni::{Cidr, Result};
use cleat_net::Family;
use cleat_net::rtnl::Link;

use super::affected::{all_pods, names};
use super::filter::{Block, Firewall, Hook, Packet, Syntax};
use super::finding::{Finding, Findings};
use crate::survey::{Entry, Network, Survey};

const DNS_PORT: u16 = 53;
/// These addresses are reserved for documentation. Here they stand for any host on the internet.
const DISTANT_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));
const DISTANT_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
/// The name to assume for the outgoing link, if the node has no route.
const USUAL_UPLINK: &str = "eth0";

/// A pod that has a link, with its first address of one family.
struct RunningPod<'a> {
    entry: &'a Entry,
    address: IpAddr,
}

/// Whether all plugins of the list have run for a pod.
#[derive(Clone, Copy, PartialEq)]
enum Setup {
    Finished,
    Pending,
}

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let routed: Vec<&Network> = survey
        .in_use()
        .filter(|network| network.is_routed())
        .collect();
    if routed.is_empty() {
        return Ok(());
    }
    let firewall = Firewall::read(survey.node.nft()?)?;
    for network in &routed {
        for family in Family::BOTH {
            if let Some(finding) = forward_drop(survey, network, family, &firewall)? {
                findings.push(finding);
            }
        }
        for overlay in survey.overlays_of(network)? {
            if let Some(finding) = overlay_blocked(survey, overlay, &firewall) {
                findings.push(finding);
            }
        }
    }
    Ok(())
}

fn running_pods<'a>(survey: &'a Survey, network: &Network, family: Family) -> Vec<RunningPod<'a>> {
    let mut pods = Vec::new();
    for entry in survey.pods_of(network) {
        if entry.link.is_none() {
            continue;
        }
        let mut addresses = entry.addresses().into_iter();
        if let Some(address) = addresses.find(|ip| Family::of(*ip) == family) {
            pods.push(RunningPod { entry, address });
        }
    }
    pods
}

/// Reports a firewall that drops what the running pods send or, if none runs, what a new one would.
fn forward_drop(
    survey: &Survey,
    network: &Network,
    family: Family,
    firewall: &Firewall,
) -> Result<Option<Finding<'static>>> {
    let pods = running_pods(survey, network, family);
    let range = network
        .ranges()
        .find(|range| Family::of(range.start) == family);
    let source = if let Some(pod) = pods.first() {
        pod.address
    } else if let Some(range) = range {
        range.end
    } else {
        return Ok(None);
    };
    let mut packet = dns_query(survey, network, source)?;

    let mut blocks = Vec::new();
    let mut cut_off = Vec::new();
    if pods.is_empty()
        && let Some(block) = blanket_block(firewall, network, &packet, Setup::Pending)
    {
        blocks.push(block);
    }
    for pod in &pods {
        packet.source = Some(pod.address);
        let setup = if pod.entry.is_starting() {
            Setup::Pending
        } else {
            Setup::Finished
        };
        if let Some(block) = blanket_block(firewall, network, &packet, setup) {
            blocks.push(block);
            cut_off.push(pod.entry);
        }
    }
    let Some(block) = blocks.first() else {
        return Ok(None);
    };

    let affected = if cut_off.len() < pods.len() {
        names(cut_off)
    } else {
        all_pods(survey, network)
    };
    let subnet = match range {
        Some(range) => range.subnet,
        None => Cidr::host(source),
    };
    Ok(Some(Finding {
        check: "forward-drop",
        what: format!(
            "The node's firewall drops what pods on {} send",
            network.list.name
        ),
        evidence: format!("{}, and no rule before that accepts them", block.cause),
        affected,
        remedy: forward_drop_remedy(network, block, subnet),
        ..Finding::default()
    }))
}

/// A pod's DNS query to another node's pod or, outside a cluster, to a host on the internet.
fn dns_query(survey: &Survey, network: &Network, source: IpAddr) -> Result<Packet> {
    let family = Family::of(source);
    let mut cluster_networks = network.cluster().into_iter();
    let cluster = cluster_networks.find(|cluster| cluster.contains(source));
    let destination = match cluster {
        Some(cluster) => cluster.last(),
        None => family.pick(DISTANT_V4, DISTANT_V6),
    };
    let route = survey.node.rtnl()?.route_to(destination)?;
    let overlays = survey.overlays_of(network)?;
    let out_link = if cluster.is_some()
        && let Some(overlay) = overlays.first()
    {
        overlay.name.clone()
    } else if let Some(route) = route
        && let Some(link) = survey.link_at(route.link)
    {
        link.name.clone()
    } else {
        USUAL_UPLINK.into()
    };
    Ok(Packet {
        family,
        source: Some(source),
        destination: Some(destination),
        in_link: network.gateway_link(),
        out_link: Some(out_link),
        port: DNS_PORT,
    })
}

/// The policy or unconditional rule that drops the packet. A rule that picks out some traffic is
/// the admin's choice, and is not reported.
fn blanket_block(
    firewall: &Firewall,
    network: &Network,
    packet: &Packet,
    setup: Setup,
) -> Option<Block> {
    // The firewall plugin opens iptables for a pod, once it runs.
    let will_open_iptables = setup == Setup::Pending && network.has_plugin("firewall");
    for block in firewall.blocks(Hook::Forward, packet) {
        if will_open_iptables && block.syntax == Syntax::Iptables {
            continue;
        }
        if block.is_unconditional {
            return Some(block);
        }
    }
    None
}

fn forward_drop_remedy(network: &Network, block: &Block, subnet: Cidr) -> String {
    let ip = Family::of(subnet.ip()).pick("ip", "ip6");
    let accept_from =
        block.accept_command(&format!("-s {subnet}"), &format!("{ip} saddr {subnet}"));
    let accept_to = block.accept_command(&format!("-d {subnet}"), &format!("{ip} daddr {subnet}"));
    let commands = format!("{accept_from} && {accept_to}");
    if block.syntax == Syntax::Nftables {
        return commands;
    }
    if network.has_plugin("firewall") {
        return format!(
            "recreate the pods, if they are older than the list's firewall plugin, \
             or run: {commands}"
        );
    }
    format!(
        r#"add {{"type": "firewall"}} to {} and recreate the pods, or run: {commands}"#,
        network.place()
    )
}

/// Reports a firewall that stops the overlay's own UDP packets, on their way in or out.
fn overlay_blocked(
    survey: &Survey,
    overlay: &Link,
    firewall: &Firewall,
) -> Option<Finding<'static>> {
    let port = overlay.tunnel_port?;
    let underlay = overlay.underlay.and_then(|index| survey.link_at(index));
    let underlay_name = underlay.map(|link| link.name.clone());
    // flannel names its IPv6 overlay flannel-v6.1.
    let family = if overlay.name.contains("v6") {
        Family::V6
    } else {
        Family::V4
    };
    let incoming = Packet {
        in_link: underlay_name.clone(),
        ..Packet::to_port(family, port)
    };
    let outgoing = Packet {
        out_link: underlay_name,
        ..Packet::to_port(family, port)
    };
    let mut blocks = firewall.blocks(Hook::Input, &incoming);
    blocks.extend(firewall.blocks(Hook::Output, &outgoing));
    let block = blocks.first()?;
    Some(Finding {
        check: "overlay-blocked",
        what: format!(
            "The node's firewall blocks UDP port {port}, which the overlay {} uses",
            overlay.name
        ),
        evidence: block.cause.clone(),
        affected: "all traffic between this node's pods and other nodes' pods".into(),
        remedy: block.accept_command(
            &format!("-p udp --dport {port}"),
            &format!("udp dport {port}"),
        ),
        ..Finding::default()
    })
}
