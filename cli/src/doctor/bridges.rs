//! Bridges whose addresses differ from what the lists and the running pods need.

use std::collections::BTreeMap;

use cleat_cni::{Cidr, Result};
use cleat_plugins::bridge::upkeep::{Surplus, Upkeep};

use super::finding::{all_pods, names};
use super::{Finding, Findings, Severity};
use crate::output::{listed, shell_word};
use crate::survey::{Entry, Network, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_use() {
        let Some(keys) = network.bridge() else {
            continue;
        };
        let Some(bridge) = survey.link(keys.name()).filter(|link| link.is_bridge()) else {
            continue;
        };
        if !bridge.up && survey.pods_of(network).next().is_some() {
            findings.push(Finding {
                check: "bridge-down",
                what: format!("The bridge {} is down", bridge.name),
                evidence: "it lacks the flag UP".into(),
                affected: all_pods(survey, network),
                remedy: format!("ip link set {} up", shell_word(&bridge.name)),
                ..Finding::default()
            });
        }
        if let Some(link) = survey
            .link(&keys.gateway_link())
            .filter(|_| keys.is_gateway())
        {
            lost_gateways(survey, network, Upkeep { bridge, link }, findings)?;
            surplus_addresses(survey, network, Upkeep { bridge, link }, findings)?;
        }
    }
    Ok(())
}

fn gateways(network: &Network) -> impl Iterator<Item = Cidr> {
    network
        .ranges()
        .map(|range| range.subnet.with_ip(range.gateway))
}

/// The gateways that a pod uses, once its ADD is past the step that adds them.
fn gateways_of(network: &Network, pod: &Entry) -> Vec<Cidr> {
    let in_range = |ip| {
        network
            .ranges()
            .find(|range| range.contains(ip))
            .map(|range| range.subnet.with_ip(range.gateway))
    };
    match (
        &pod.link,
        pod.record
            .as_ref()
            .and_then(|(record, _)| Some((record, record.wire.as_ref()?))),
    ) {
        (Some(link), Some((record, wire))) if !link.alias.is_empty() => {
            let pairs = record.addresses.iter().zip(&wire.gateways);
            pairs
                .filter(|(address, gateway)| address.contains(**gateway))
                .map(|(address, gateway)| address.with_ip(*gateway))
                .collect()
        }
        // The reference's pod may be older than the list, and so have some other gateway.
        (Some(_), None) if pod.created().is_some_and(|at| at >= network.written) => {
            pod.addresses().into_iter().filter_map(in_range).collect()
        }
        _ => Vec::new(),
    }
}

fn lost_gateways<'a>(
    survey: &'a Survey,
    network: &Network,
    at: Upkeep<'a>,
    findings: &mut Findings<'a>,
) -> Result<()> {
    let held = survey.node.rtnl()?.addresses(at.link.index)?;
    let mut lost: BTreeMap<Cidr, Vec<&Entry>> = BTreeMap::new();
    for pod in survey.pods_of(network) {
        let is_lost = |gateway: &Cidr| {
            !held
                .iter()
                .any(|address| address.network.ip() == gateway.ip())
        };
        gateways_of(network, pod)
            .into_iter()
            .filter(is_lost)
            .for_each(|gateway| lost.entry(gateway).or_default().push(pod));
    }
    findings.extend(lost.into_iter().map(|(gateway, pods)| Finding {
        check: "lost-gateway",
        what: format!("{} has lost the gateway {gateway}", at.link.name),
        evidence: "running pods route through that address, and the link does not have it".into(),
        affected: format!("{}: cut off from the node and beyond", names(pods)),
        ..Finding::repaired_by(move || at.restore(&survey.node, gateway))
    }));
    Ok(())
}

fn surplus_addresses<'a>(
    survey: &'a Survey,
    network: &Network,
    at: Upkeep<'a>,
    findings: &mut Findings<'a>,
) -> Result<()> {
    let name = &at.link.name;
    let sharing: Vec<&Network> = survey
        .in_use()
        .filter(|other| other.gateway_link().as_ref() == Some(name))
        .collect();
    // Without every list's ranges, any address may be wanted.
    let Some(store) = network
        .store
        .as_ref()
        .filter(|_| sharing.iter().all(|it| it.ipam.is_some()))
    else {
        return Ok(());
    };
    let wanted: Vec<Cidr> = sharing.into_iter().flat_map(gateways).collect();
    for (address, surplus) in at.surplus(&survey.node, &wanted, store, &network.cluster())? {
        let on_subnet = |pod: &&Entry| {
            !pod.life().is_dead() && pod.addresses().iter().any(|ip| address.contains(*ip))
        };
        let users =
            Some(names(survey.entries.iter().filter(on_subnet))).filter(|users| !users.is_empty());
        let by_hand = format!("ip address del {address} dev {}", shell_word(name));
        let mut finding = match surplus {
            Surplus::Stale => Finding {
                what: format!("{name} has the stale address {address}"),
                affected: format!(
                    "traffic to {}, which goes to this bridge and is lost",
                    address.subnet()
                ),
                ..Finding::repaired_by(move || at.retire(&survey.node, address))
            },
            Surplus::InUse => Finding {
                severity: Severity::Note,
                what: format!(
                    "{name} keeps the former gateway {address} while its ports may use it"
                ),
                affected: users.unwrap_or("a port that shows no address".into()),
                remedy: format!(
                    "recreate those pods, and it goes with the last; or, if none uses it: {by_hand}"
                ),
                ..Finding::default()
            },
            Surplus::Admins => Finding {
                severity: Severity::Note,
                what: format!(
                    "{name} has the address {address}, which Cleat takes for the admin's and keeps"
                ),
                affected: format!("traffic to {}, which goes to this bridge", address.subnet()),
                remedy: format!("none if that is meant; otherwise: {by_hand}"),
                ..Finding::default()
            },
        };
        (finding.check, finding.evidence) = (
            "stale-address",
            format!("the lists call for {}", listed(&wanted)),
        );
        if surplus == Surplus::Admins {
            finding.check = "foreign-address";
        } else if network.has_plugin("flannel") {
            // The old subnet is another node's now, so its pods cannot be reached from there.
            (finding.check, finding.severity) = ("flannel-subnet", Severity::Problem);
            finding.what = format!(
                "flannel's subnet differs from the bridge's: {}",
                finding.what
            );
            finding.evidence = format!("subnet.env gives the node {}", listed(gateways(network)));
        }
        findings.push(finding);
    }
    Ok(())
}
