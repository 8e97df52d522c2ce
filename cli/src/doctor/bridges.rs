//! Bridges that have addresses which no list calls for.

use cleat_cni::{Cidr, Result};
use cleat_ipam::Range;
use cleat_net::rtnl::Link;
use cleat_plugins::interface::bridge::upkeep::{Surplus, Upkeep};

use super::affected::names;
use super::finding::{Finding, Findings, Severity};
use crate::output::{listed, shell_word};
use crate::survey::{Network, Survey};

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_use() {
        let Some(keys) = network.bridge() else {
            continue;
        };
        let Some(bridge) = survey.link(keys.name()) else {
            continue;
        };
        if !bridge.is_bridge() {
            continue;
        }
        if keys.is_gateway()
            && let Some(link) = survey.link(&keys.gateway_link())
        {
            let upkeep = Upkeep { bridge, link };
            check_surplus_addresses(survey, network, upkeep, findings)?;
        }
    }
    Ok(())
}

/// The range's gateway, with the prefix length of its subnet.
fn gateway_of_range(range: &Range) -> Cidr {
    range.subnet.with_ip(range.gateway)
}

/// Reports the bridge's addresses that no list calls for.
fn check_surplus_addresses<'a>(
    survey: &'a Survey,
    network: &Network,
    upkeep: Upkeep<'a>,
    findings: &mut Findings<'a>,
) -> Result<()> {
    let Some(store) = &network.store else {
        return Ok(());
    };
    let Some(wanted) = wanted_gateways(survey, upkeep.link) else {
        return Ok(());
    };
    for (address, surplus) in upkeep.surplus(&survey.node, &wanted, store, &network.cluster())? {
        let mut finding = match surplus {
            Surplus::Stale => stale_address(survey, upkeep, address),
            Surplus::InUse => former_gateway(survey, upkeep.link, address),
            Surplus::Admins => admins_address(upkeep.link, address),
        };
        finding.evidence = format!("the lists call for {}", listed(&wanted));
        if surplus != Surplus::Admins && network.has_plugin("flannel") {
            finding = flannel_subnet_changed(network, finding);
        }
        findings.push(finding);
    }
    Ok(())
}

/// The gateways of all networks that share the link. It is `None` if the ranges of one of them
/// are not known, because then any address may be wanted.
fn wanted_gateways(survey: &Survey, link: &Link) -> Option<Vec<Cidr>> {
    let mut wanted = Vec::new();
    for network in survey.in_use() {
        if network.gateway_link() == Some(&link.name) {
            let ipam = network.ipam.as_ref()?;
            wanted.extend(ipam.ranges().map(gateway_of_range));
        }
    }
    Some(wanted)
}

fn stale_address<'a>(survey: &'a Survey, upkeep: Upkeep<'a>, address: Cidr) -> Finding<'a> {
    Finding {
        check: "stale-address",
        what: format!("{} has the stale address {address}", upkeep.link.name),
        affected: format!(
            "traffic to {}, which goes to this bridge and is lost",
            address.subnet()
        ),
        ..Finding::repaired_by(move || upkeep.retire(&survey.node, address))
    }
}

fn former_gateway(survey: &Survey, link: &Link, address: Cidr) -> Finding<'static> {
    let mut users = Vec::new();
    for pod in &survey.entries {
        let is_on_subnet = pod.addresses().iter().any(|ip| address.contains(*ip));
        if is_on_subnet && !pod.life().is_dead() {
            users.push(pod);
        }
    }
    let affected = if users.is_empty() {
        "a port that shows no address".into()
    } else {
        names(users)
    };
    Finding {
        check: "stale-address",
        severity: Severity::Note,
        what: format!(
            "{} keeps the former gateway {address} while its ports may use it",
            link.name
        ),
        affected,
        remedy: format!(
            "recreate those pods, and it goes with the last; or, if none uses it: {}",
            deletion_command(link, address)
        ),
        ..Finding::default()
    }
}

fn admins_address(link: &Link, address: Cidr) -> Finding<'static> {
    Finding {
        check: "foreign-address",
        severity: Severity::Note,
        what: format!(
            "{} has the address {address}, which Cleat takes for the admin's and keeps",
            link.name
        ),
        affected: format!("traffic to {}, which goes to this bridge", address.subnet()),
        remedy: format!(
            "none if that is meant; otherwise: {}",
            deletion_command(link, address)
        ),
        ..Finding::default()
    }
}

/// Under flannel an old gateway is always a problem. Its subnet is another node's now, so the
/// pods in it cannot be reached from there.
fn flannel_subnet_changed<'a>(network: &Network, old_gateway: Finding<'a>) -> Finding<'a> {
    let gateways = listed(network.ranges().map(gateway_of_range));
    Finding {
        check: "flannel-subnet",
        severity: Severity::Problem,
        what: format!(
            "flannel's subnet differs from the bridge's: {}",
            old_gateway.what
        ),
        evidence: format!("subnet.env gives the node {gateways}"),
        ..old_gateway
    }
}

fn deletion_command(link: &Link, address: Cidr) -> String {
    format!("ip address del {address} dev {}", shell_word(&link.name))
}
