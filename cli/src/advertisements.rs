//! A node whose IPv6 default route comes from a router's advertisements. With `accept_ra` at 1, the
//! kernel deletes that route when forwarding is turned on, as the first dual-stack ADD does.

use cleat_cni::Result;
use cleat_net::rtnl::{Link, Route};
use cleat_net::{Family, sysctl};

use crate::survey::{Entry, Network, Survey};

pub struct Threat {
    pub link: Link,
    pub is_route_gone: bool,
}

pub fn would_forward_ipv6(survey: &Survey, network: &Network) -> bool {
    network.is_routed() && survey.uses_family(network, Family::V6)
}

/// The link that has lost its route, or that would.
pub fn threat(survey: &Survey) -> Result<Option<Threat>> {
    let rtnl = survey.node.rtnl()?;
    let mut defaults = rtnl.hops()?;
    defaults.retain(|hop| {
        hop.is_default() && hop.family() == Family::V6 && hop.route.table == Route::MAIN_TABLE
    });
    for link in rtnl.advertised_links()? {
        let is = |name, value| {
            let setting = sysctl::of_link(Family::V6, &link.name, name);
            sysctl::read(&setting).is_ok_and(|now| now == value)
        };
        if !is("accept_ra", "1") || is_for_pods(survey, &link) {
            continue;
        }
        let forwards = is("forwarding", "1");
        let mut on_link = defaults.iter().filter(|hop| hop.route.link == link.index);
        let is_threatened = match forwards {
            true => defaults.is_empty(),
            false => on_link.any(|hop| hop.is_advertised()),
        };
        if is_threatened {
            return Ok(Some(Threat {
                link,
                is_route_gone: forwards,
            }));
        }
    }
    Ok(None)
}

/// Whether the advertisement can only have come from a pod.
fn is_for_pods(survey: &Survey, link: &Link) -> bool {
    let is_a_host_link = |link: &Link| {
        let has_it = |pod: &Entry| pod.link.as_ref().is_some_and(|it| it.index == link.index);
        survey.entries.iter().any(has_it)
    };
    let mut ports = survey
        .links
        .iter()
        .filter(|port| port.master == Some(link.index));
    is_a_host_link(link) || (link.is_bridge() && ports.all(is_a_host_link))
}
