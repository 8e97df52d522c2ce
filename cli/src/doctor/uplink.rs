//! Default routes that lead to a pod, and those that the pods' forwarding takes away.

use cleat_cni::Result;
use cleat_net::rtnl::{Hop, Route};
use cleat_net::{Family, sysctl};

use super::affected::all_pods;
use super::finding::{Finding, Findings};
use crate::advertisements;
use crate::output::shell_word;
use crate::survey::Survey;

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    let mut defaults = survey.node.rtnl()?.hops()?;
    defaults.retain(|hop| hop.is_default() && hop.route.table == Route::MAIN_TABLE);
    findings.extend(defaults.iter().filter_map(|hop| through_a_pod(survey, hop)));

    let mut networks = survey.in_use();
    let Some(network) =
        networks.find(|network| advertisements::would_forward_ipv6(survey, network))
    else {
        return Ok(());
    };
    let Some(threat) = advertisements::threat(survey)? else {
        return Ok(());
    };
    let link = &threat.link.name;
    let setting = sysctl::dotted(&sysctl::of_link(Family::V6, link, "accept_ra"));
    let what = match threat.is_route_gone {
        true => format!("The node has lost the IPv6 default route that was advertised on {link}"),
        false => format!(
            "The first pod on {} will end the node's IPv6 default route on {link}",
            network.list.name
        ),
    };
    findings.push(Finding {
        check: "accept-ra",
        what,
        evidence: format!(
            "{setting} is 1, with which a node ignores advertisements while it forwards for pods"
        ),
        affected: format!(
            "all IPv6 traffic beyond the LAN, of the node and {}",
            all_pods(survey, network)
        ),
        remedy: format!(
            "sysctl -w {}=2, and keep it in /etc/sysctl.d",
            shell_word(&setting)
        ),
        ..Finding::default()
    });
    Ok(())
}

/// A network manager that finds no DHCP server on a new link may give it such a route.
fn through_a_pod(survey: &Survey, hop: &Hop) -> Option<Finding<'static>> {
    let link = survey.link_at(hop.route.link)?;
    let mut pods = survey.entries.iter();
    let pod = pods.find(|pod| pod.link.as_ref().is_some_and(|it| it.index == link.index))?;
    // A pod may be the node's router, as with a VPN.
    let is_its_router = hop
        .route
        .gateway
        .is_some_and(|ip| pod.addresses().contains(&ip));
    if is_its_router && link.master.is_none() {
        return None;
    }
    let name = &link.name;
    Some(Finding {
        check: "default-route",
        what: format!("The node has a default route through {name}"),
        evidence: format!("{name} is the host link of {}", pod.name()),
        affected:
            "all traffic beyond the LAN, of the node and every pod, while it is the best route"
                .into(),
        remedy: format!(
            "{} route del default dev {}; and tell the network manager to leave veth links alone",
            hop.family().pick("ip", "ip -6"),
            shell_word(name)
        ),
        ..Finding::default()
    })
}
