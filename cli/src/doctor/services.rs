//! Bridges behind which a service address, such as the cluster's DNS, works for some pods and not for others.

use cleat_cni::Result;
use cleat_net::nft::{Table, TableFamily};
use cleat_net::rtnl::Link;
use cleat_net::{Family, iptables, sysctl};

use super::finding::{all_pods, names};
use super::{Finding, Findings, Severity};
use crate::output::shell_word;
use crate::survey::{Chooser, Entry, Network, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_use().filter(|network| network.is_routed()) {
        let Some((keys, bridge)) = network
            .bridge()
            .and_then(|keys| Some((keys, survey.link(keys.name())?)))
        else {
            continue;
        };
        let in_cluster = network.has_plugin("flannel")
            || (network.chooser == Chooser::FirstFile && has_kube_proxy(survey)?);
        // podman gives its container's name as both the pod's and the namespace's.
        let is_kubernetes = |pod: &Entry| {
            pod.pod
                .as_deref()
                .and_then(|it| it.split_once('/'))
                .is_some_and(|(a, b)| a != b)
        };
        let has_services = in_cluster || survey.pods_of(network).any(is_kubernetes);
        if has_services {
            findings.extend(
                Family::BOTH
                    .into_iter()
                    .find_map(|family| skips_nat(survey, network, bridge, family)),
            );
        }
        let lacks_hairpin = |pod: &&Entry| {
            pod.link.as_ref().is_some_and(|port| {
                port.master == Some(bridge.index) && !port.hairpin && port.forwarding
            })
        };
        let pods: Vec<&Entry> = survey.pods_of(network).filter(lacks_hairpin).collect();
        if pods.is_empty() || bridge.promiscuous || !(has_services || keys.hairpin_mode) {
            continue;
        }
        let mut finding = hairpin_off(network, &pods);
        if keys.hairpin_mode {
            let Finding { remedy, repair, .. } =
                Finding::repaired_by(move || turn_hairpin_on(survey, &pods));
            (finding.remedy, finding.repair) = (remedy, repair);
        } else if !in_cluster {
            finding.severity = Severity::Note;
        }
        findings.push(finding);
    }
    Ok(())
}

fn has_kube_proxy(survey: &Survey) -> Result<bool> {
    let nft = survey.node.nft()?;
    Family::BOTH.into_iter().try_fold(false, |found, family| {
        Ok(found
            || nft.has_table(Table {
                family: TableFamily::Ip(family),
                name: "kube-proxy",
            })?
            || !iptables::flavours_with_chain(nft, family, "nat", "KUBE-SERVICES")?.is_empty())
    })
}

/// The reply from a pod on the same bridge must meet NAT, to get the service's address back.
fn skips_nat(
    survey: &Survey,
    network: &Network,
    bridge: &Link,
    family: Family,
) -> Option<Finding<'static>> {
    let pods = survey.pods_of(network).flat_map(|pod| pod.addresses());
    pods.chain(network.ranges().map(|range| range.start))
        .find(|ip| Family::of(*ip) == family)?;
    let tables = family.pick("iptables", "ip6tables");
    let name = format!("bridge/bridge-nf-call-{tables}");
    let turn_on = format!("sysctl -w {}=1", sysctl::dotted(&name));
    let (check, evidence, remedy) = match sysctl::read(&name).ok().as_deref() {
        None => (
            "br-netfilter",
            "br_netfilter is not loaded: /proc/sys/net/bridge has no settings".into(),
            format!(
                "modprobe br_netfilter && {turn_on}; keep it in /etc/modules-load.d and /etc/sysctl.d"
            ),
        ),
        Some("0") if !family.pick(bridge.calls_iptables, bridge.calls_ip6tables) => (
            "bridge-nf-call",
            format!(
                "{} is 0, and so is the bridge's own nf_call_{tables}",
                sysctl::dotted(&name)
            ),
            format!(
                "{turn_on}, and keep it in /etc/sysctl.d; FORWARD must then accept the pods' traffic"
            ),
        ),
        Some(_) => return None,
    };
    Some(Finding {
        check,
        what: format!("Traffic between the pods on {} skips NAT", bridge.name),
        evidence,
        affected: format!(
            "calls to a service, such as DNS, whose pod is on this node, from {}",
            all_pods(survey, network)
        ),
        remedy,
        ..Finding::default()
    })
}

fn hairpin_off(network: &Network, pods: &[&Entry]) -> Finding<'static> {
    let ports = || {
        pods.iter()
            .filter_map(|pod| pod.link.as_ref())
            .map(|port| &port.name)
    };
    let stage = network
        .stage("bridge")
        .map(|stage| &*stage.key)
        .unwrap_or_default();
    Finding {
        check: "hairpin-off",
        what: format!(
            "Pods on {} cannot call their own service or host port",
            network.list.name
        ),
        evidence: format!(
            "hairpin is off on {}, and the bridge is not promiscuous",
            crate::output::listed(ports())
        ),
        affected: names(pods.iter().copied()),
        remedy: format!(
            r#"set "hairpinMode": true in {stage} of {}; for each running pod: bridge link set dev {} hairpin on"#,
            network.file.display(),
            shell_word(ports().next().map_or("PORT", |name| name))
        ),
        ..Finding::default()
    }
}

fn turn_hairpin_on(survey: &Survey, pods: &[&Entry]) -> Result<()> {
    for port in pods.iter().filter_map(|pod| pod.link.as_ref()) {
        survey
            .node
            .rtnl()?
            .set_port_modes(port, true, port.isolated)?;
        survey
            .node
            .repaired(format!("turned hairpin on for {}", port.name));
    }
    Ok(())
}
