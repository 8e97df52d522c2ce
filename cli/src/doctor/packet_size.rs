//! Links on a pod's way that are too small for its packets, so that only large ones are lost.

use cleat_cni::Result;
use cleat_net::rtnl::Link;

use super::finding::{names, new_pods};
use super::{Finding, Findings};
use crate::output::shell_word;
use crate::survey::{Entry, Network, Survey};

const DEFAULT_MTU: u32 = 1500;
/// The inner Ethernet header, and the outer IPv4, UDP and vxlan ones.
const VXLAN_HEADERS: u32 = 50;
const LOSES: &str = "large packets, such as long DNS answers";

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_use() {
        let Some(wiring) = &network.wiring else {
            continue;
        };
        let overlays = survey.overlays_of(network)?;
        findings.extend(
            overlays
                .iter()
                .filter_map(|overlay| above_underlay(survey, overlay)),
        );
        let narrowest = overlays.into_iter().min_by_key(|overlay| overlay.mtu);
        let (mut above_veth, mut above_overlay) = (Vec::new(), Vec::new());
        for (pod, link) in survey
            .pods_of(network)
            .filter_map(|pod| Some((pod, pod.link.as_ref()?)))
        {
            let Some(inner) = survey.node.rtnl()?.far_end(link)? else {
                continue;
            };
            if inner.mtu > link.mtu {
                above_veth.push((pod, inner.mtu, link));
            } else {
                above_overlay.extend(
                    narrowest
                        .filter(|it| inner.mtu > it.mtu)
                        .map(|it| (pod, inner.mtu, it)),
                );
            }
        }
        // flannel's comes with its ranges, from subnet.env.
        let default = if network.has_plugin("flannel") && network.ipam.is_none() {
            0
        } else {
            DEFAULT_MTU
        };
        let configured = wiring.keys.mtu().unwrap_or(default);
        findings.extend(too_large(network, "its veth's", &above_veth, false));
        match narrowest.filter(|overlay| configured > overlay.mtu) {
            Some(overlay) if above_overlay.is_empty() => findings.push(Finding {
                evidence: format!(
                    "the list gives pods the MTU {configured}, and {} has {}",
                    overlay.name, overlay.mtu
                ),
                affected: format!("{LOSES}, of {}", new_pods(network)),
                ..too_large_for(network, "the overlay's", overlay, true)
            }),
            from_list => findings.extend(too_large(
                network,
                "the overlay's",
                &above_overlay,
                from_list.is_some(),
            )),
        }
    }
    Ok(())
}

/// Each of `pods` comes with its MTU and the link that is too small for it.
fn too_large(
    network: &Network,
    whose: &str,
    pods: &[(&Entry, u32, &Link)],
    from_list: bool,
) -> Option<Finding<'static>> {
    let (first, mtu, link) = pods.first()?;
    Some(Finding {
        evidence: format!(
            "{} has the MTU {mtu}, and {} has {}",
            first.name(),
            link.name,
            link.mtu
        ),
        affected: format!("{LOSES}, of {}", names(pods.iter().map(|(pod, ..)| *pod))),
        ..too_large_for(network, whose, link, from_list)
    })
}

fn too_large_for(network: &Network, whose: &str, link: &Link, from_list: bool) -> Finding<'static> {
    let (file, mtu) = (network.file.display(), link.mtu);
    let source = if from_list {
        format!(r#"set "mtu": {mtu} in {file}"#)
    } else {
        format!("stop whatever raises it above {mtu}, such as the tuning plugin")
    };
    Finding {
        check: "mtu",
        what: format!("A pod's MTU on {} is above {whose}", network.list.name),
        remedy: format!("{source}; then recreate the pods"),
        ..Finding::default()
    }
}

fn above_underlay(survey: &Survey, overlay: &Link) -> Option<Finding<'static>> {
    let underlay = survey.link_at(overlay.underlay?)?;
    let fitting = underlay.mtu.saturating_sub(VXLAN_HEADERS);
    (overlay.mtu > fitting).then(|| Finding {
        check: "mtu",
        what: format!(
            "The overlay {} is too wide for {}",
            overlay.name, underlay.name
        ),
        evidence: format!(
            "their MTUs are {} and {}, and vxlan adds {VXLAN_HEADERS} bytes",
            overlay.mtu, underlay.mtu
        ),
        affected: format!("{LOSES}, between nodes"),
        remedy: format!(
            "ip link set {} mtu {fitting}, and give pods no more",
            shell_word(&overlay.name)
        ),
        ..Finding::default()
    })
}
