//! Bridges behind which a service address, such as the cluster's DNS, works for some pods and
//! not for others.

use cleat_cni::Result;
use cleat_net::nft::{Table, TableFamily};
use cleat_net::rtnl::Link;
use cleat_net::{Family, iptables, sysctl};

use super::affected::{all_pods, names};
use super::finding::{Finding, Findings, Severity};
use crate::output::{listed, shell_word};
use crate::survey::{Chooser, Entry, Network, Survey};

/// A pod, and its port on the bridge.
struct PodPort<'a> {
    pod: &'a Entry,
    port: &'a Link,
}

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_use().filter(|network| network.is_routed()) {
        let Some(keys) = network.bridge() else {
            continue;
        };
        let Some(bridge) = survey.link(keys.name()) else {
            continue;
        };
        let in_cluster = is_in_cluster(survey, network)?;
        let has_services = in_cluster || survey.pods_of(network).any(Entry::is_kubernetes_pod);
        if has_services {
            for family in Family::BOTH {
                if let Some(finding) = skips_nat(survey, network, bridge, family) {
                    findings.push(finding);
                    break;
                }
            }
        }

        // Where the list asks for hairpin mode, its loss is a difference from the ADD.
        let needs_hairpin = has_services && !keys.hairpin_mode && !bridge.promiscuous;
        let ports = ports_without_hairpin(survey, network, bridge);
        if !needs_hairpin || ports.is_empty() {
            continue;
        }
        let mut finding = hairpin_off(network, &ports);
        if !in_cluster {
            finding.severity = Severity::Note;
        }
        findings.push(finding);
    }
    Ok(())
}

/// Whether the network is the pod network of a Kubernetes cluster.
fn is_in_cluster(survey: &Survey, network: &Network) -> Result<bool> {
    if network.has_plugin("flannel") {
        return Ok(true);
    }
    if network.chooser != Chooser::FirstFile {
        return Ok(false);
    }
    has_kube_proxy(survey)
}

fn has_kube_proxy(survey: &Survey) -> Result<bool> {
    let nft = survey.node.nft()?;
    for family in Family::BOTH {
        let native_table = Table {
            family: TableFamily::Ip(family),
            name: "kube-proxy",
        };
        if nft.has_table(native_table)? {
            return Ok(true);
        }
        let flavours = iptables::flavours_with_chain(nft, family, "nat", "KUBE-SERVICES")?;
        if !flavours.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Reports a bridge whose traffic bypasses netfilter. A reply from a pod on the same bridge must
/// pass through NAT, to get the service's address back.
fn skips_nat(
    survey: &Survey,
    network: &Network,
    bridge: &Link,
    family: Family,
) -> Option<Finding<'static>> {
    if !survey.uses_family(network, family) {
        return None;
    }
    let tables = family.pick("iptables", "ip6tables");
    let setting = format!("bridge/bridge-nf-call-{tables}");
    let dotted = sysctl::dotted(&setting);
    let description = Finding {
        what: format!("Traffic between the pods on {} skips NAT", bridge.name),
        affected: format!(
            "calls to a service, such as DNS, whose pod is on this node, from {}",
            all_pods(survey, network)
        ),
        ..Finding::default()
    };
    let Ok(value) = sysctl::read(&setting) else {
        return Some(Finding {
            check: "br-netfilter",
            evidence: "br_netfilter is not loaded: /proc/sys/net/bridge has no settings".into(),
            remedy: format!(
                "modprobe br_netfilter && sysctl -w {dotted}=1; \
                 keep it in /etc/modules-load.d and /etc/sysctl.d"
            ),
            ..description
        });
    };
    let is_on_for_bridge = family.pick(bridge.calls_iptables, bridge.calls_ip6tables);
    if value != "0" || is_on_for_bridge {
        return None;
    }
    Some(Finding {
        check: "bridge-nf-call",
        evidence: format!("{dotted} is 0, and so is the bridge's own nf_call_{tables}"),
        remedy: format!(
            "sysctl -w {dotted}=1, and keep it in /etc/sysctl.d; \
             FORWARD must then accept the pods' traffic"
        ),
        ..description
    })
}

fn ports_without_hairpin<'a>(
    survey: &'a Survey,
    network: &Network,
    bridge: &Link,
) -> Vec<PodPort<'a>> {
    let mut ports = Vec::new();
    for pod in survey.pods_of(network) {
        let Some(port) = &pod.link else {
            continue;
        };
        if port.master == Some(bridge.index) && port.forwarding && !port.hairpin {
            ports.push(PodPort { pod, port });
        }
    }
    ports
}

fn hairpin_off(network: &Network, ports: &[PodPort]) -> Finding<'static> {
    let port_names: Vec<&str> = ports.iter().map(|each| each.port.name.as_str()).collect();
    let example_port = port_names.first().unwrap_or(&"PORT");
    let key = match network.stage("bridge") {
        Some(stage) => stage.key.as_str(),
        None => "",
    };
    Finding {
        check: "hairpin-off",
        what: format!(
            "Pods on {} cannot call their own service or host port",
            network.list.name
        ),
        evidence: format!(
            "hairpin is off on {}, and the bridge is not promiscuous",
            listed(&port_names)
        ),
        affected: names(ports.iter().map(|each| each.pod)),
        remedy: format!(
            "set \"hairpinMode\": true in {key} of {}; \
             for each running pod: bridge link set dev {} hairpin on",
            network.place(),
            shell_word(example_port)
        ),
        ..Finding::default()
    }
}
