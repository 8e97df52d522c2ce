//! Links on a pod's way that are too small for its packets, so that only large ones are lost.

use cleat_cni::Result;
use cleat_engine::attach::uplink;
use cleat_net::rtnl::Link;

use super::affected::{names, new_pods};
use super::finding::{Finding, Findings};
use crate::output::shell_word;
use crate::survey::{Entry, Network, Survey};

const DEFAULT_MTU: u32 = 1500;
/// The size of the inner Ethernet header, and of the outer IPv4, UDP and vxlan headers.
const VXLAN_HEADERS: u32 = 50;
const LOST_TRAFFIC: &str = "large packets, such as long DNS answers";

/// A pod whose MTU is above that of a link on its way.
struct OversizedPod<'a> {
    pod: &'a Entry,
    mtu: u32,
    bottleneck: &'a Link,
}

/// The kind of link that is too small.
#[derive(Clone, Copy)]
enum Bottleneck {
    Veth,
    Overlay,
    Uplink,
}

/// What gave a pod its MTU.
#[derive(Clone, Copy)]
enum MtuSource {
    List,
    /// The list, before it was corrected.
    FormerList,
    /// Something that raised it later, such as a later plugin of the list.
    Other,
}

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let default_link = uplink::narrowest(&survey.node)?;
    for network in survey.in_use() {
        if network.veth_plugin.is_none() {
            continue;
        }
        let mut onward = Vec::new();
        for overlay in survey.overlays_of(network)? {
            findings.extend(overlay_above_underlay(survey, overlay));
            onward.push((overlay, Bottleneck::Overlay));
        }
        if let Some(link) = default_link.as_ref().filter(|_| network.is_routed()) {
            onward.push((link, Bottleneck::Uplink));
        }
        onward.extend(cards_of_bridge(survey, network).map(|card| (card, Bottleneck::Uplink)));
        let narrowest = onward.into_iter().min_by_key(|(link, _)| link.mtu);
        check_pods(survey, network, narrowest, findings)?;
    }
    Ok(())
}

/// The ports by which the network's bridge reaches a LAN.
fn cards_of_bridge<'a>(survey: &'a Survey, network: &Network) -> impl Iterator<Item = &'a Link> {
    let bridge = network.bridge().and_then(|keys| survey.link(keys.name()));
    survey.links.iter().filter(move |link| {
        let is_a_port = bridge.is_some_and(|bridge| link.master == Some(bridge.index));
        is_a_port && !link.is_veth() && link.kind != "tun"
    })
}

/// Compares the MTU of each pod with those of its host link and of the narrowest link after that.
fn check_pods(
    survey: &Survey,
    network: &Network,
    narrowest: Option<(&Link, Bottleneck)>,
    findings: &mut Findings,
) -> Result<()> {
    let mut above_veth = Vec::new();
    let mut above_narrowest = Vec::new();
    for pod in survey.pods_of(network) {
        let Some(host_link) = &pod.link else {
            continue;
        };
        let Some(pod_link) = survey.node.rtnl()?.far_end(host_link)? else {
            continue;
        };
        let oversized_for = |bottleneck| OversizedPod {
            pod,
            mtu: pod_link.mtu,
            bottleneck,
        };
        if pod_link.mtu > host_link.mtu {
            above_veth.push(oversized_for(host_link));
        } else if let Some((link, _)) = narrowest
            && pod_link.mtu > link.mtu
        {
            above_narrowest.push(oversized_for(link));
        }
    }
    findings.extend(oversized_pods(
        network,
        &above_veth,
        Bottleneck::Veth,
        MtuSource::Other,
    ));

    let Some((link, kind)) = narrowest else {
        return Ok(());
    };
    let mut source = MtuSource::Other;
    if let Some(mtu) = mtu_of_list(survey, network) {
        if mtu > link.mtu {
            source = MtuSource::List;
        } else if above_narrowest
            .iter()
            .all(|it| it.pod.created() < Some(network.written))
        {
            source = MtuSource::FormerList;
        }
        if mtu > link.mtu && above_narrowest.is_empty() {
            findings.push(oversized_list(network, mtu, link, kind));
        }
    }
    findings.extend(oversized_pods(network, &above_narrowest, kind, source));
    Ok(())
}

/// The MTU that the list gives a new pod, if that is known.
fn mtu_of_list(survey: &Survey, network: &Network) -> Option<u32> {
    let plugin = network.veth_plugin.as_ref()?;
    if let Some(mtu) = plugin
        .uplink_keys
        .mtu(&survey.node, plugin.keys.mtu())
        .ok()?
    {
        return Some(mtu);
    }
    // flannel's MTU comes from subnet.env, as its ranges do. Without them it is not known.
    if network.has_plugin("flannel") && network.ipam.is_none() {
        return None;
    }
    Some(DEFAULT_MTU)
}

/// One finding for all of `pods`, with the first as its evidence. It is `None` if there are none.
fn oversized_pods(
    network: &Network,
    pods: &[OversizedPod],
    kind: Bottleneck,
    source: MtuSource,
) -> Option<Finding<'static>> {
    let first = pods.first()?;
    let pod_names = names(pods.iter().map(|oversized| oversized.pod));
    Some(Finding {
        check: "mtu",
        what: summary(network, kind),
        evidence: format!(
            "{} has the MTU {}, and {} has {}",
            first.pod.name(),
            first.mtu,
            first.bottleneck.name,
            first.bottleneck.mtu
        ),
        affected: format!("{LOST_TRAFFIC}, of {pod_names}"),
        remedy: remedy(network, first.bottleneck.mtu, source),
        ..Finding::default()
    })
}

/// No running pod is too large for the link, but the next one will be.
fn oversized_list(network: &Network, mtu: u32, link: &Link, kind: Bottleneck) -> Finding<'static> {
    Finding {
        check: "mtu",
        what: summary(network, kind),
        evidence: format!(
            "the list gives pods the MTU {mtu}, and {} has {}",
            link.name, link.mtu
        ),
        affected: format!("{LOST_TRAFFIC}, of {}", new_pods(network)),
        remedy: remedy(network, link.mtu, MtuSource::List),
        ..Finding::default()
    }
}

fn summary(network: &Network, kind: Bottleneck) -> String {
    let limit = match kind {
        Bottleneck::Veth => "its veth's",
        Bottleneck::Overlay => "the overlay's",
        Bottleneck::Uplink => "the uplink's",
    };
    format!("A pod's MTU on {} is above {limit}", network.list.name)
}

fn remedy(network: &Network, largest_mtu: u32, source: MtuSource) -> String {
    let change = match source {
        MtuSource::List => format!("set \"mtu\": {largest_mtu} in {}", network.place()),
        MtuSource::FormerList => return "recreate the pods".into(),
        MtuSource::Other => {
            format!(
                "stop whatever raises it above {largest_mtu}, such as a later plugin of the list"
            )
        }
    };
    format!("{change}; then recreate the pods")
}

fn overlay_above_underlay(survey: &Survey, overlay: &Link) -> Option<Finding<'static>> {
    let underlay = survey.link_at(overlay.underlay?)?;
    let largest_mtu = underlay.mtu.saturating_sub(VXLAN_HEADERS);
    if overlay.mtu <= largest_mtu {
        return None;
    }
    Some(Finding {
        check: "mtu",
        what: format!(
            "The overlay {} is too wide for {}",
            overlay.name, underlay.name
        ),
        evidence: format!(
            "their MTUs are {} and {}, and vxlan adds {VXLAN_HEADERS} bytes",
            overlay.mtu, underlay.mtu
        ),
        affected: format!("{LOST_TRAFFIC}, between nodes"),
        remedy: format!(
            "ip link set {} mtu {largest_mtu}, and give pods no more",
            shell_word(&overlay.name)
        ),
        ..Finding::default()
    })
}
