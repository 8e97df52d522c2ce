//! Addresses that stand for the world around the node, in the packets that the doctor imagines.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cleat_cni::Result;
use cleat_net::Family;
use cleat_net::rtnl::Link;

use crate::journey::Map;

/// These are reserved for documentation. Here they stand for any host on the internet.
const DISTANT_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));
const DISTANT_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));

pub fn distant(family: Family) -> IpAddr {
    family.pick(DISTANT_V4, DISTANT_V6)
}

/// The link of the default route or, with none, the first that has an address and leads to no pod.
pub struct Uplink<'a> {
    pub link: &'a Link,
    /// The node's.
    pub address: IpAddr,
    /// Another host behind the link.
    pub neighbour: IpAddr,
    pub has_default_route: bool,
}

impl<'a> Uplink<'a> {
    pub fn of(map: &Map<'a>, family: Family) -> Result<Option<Uplink<'a>>> {
        let survey = map.survey;
        let default = survey.node.rtnl()?.route_to(distant(family))?;
        let of_default = default.as_ref().and_then(|it| survey.link_at(it.link));
        for link in of_default.into_iter().chain(&survey.links) {
            let Some(own) = map.address_on(link, family) else {
                continue;
            };
            let has_default_route = of_default.is_some_and(|it| it.index == link.index);
            let mut networks = survey.all_networks();
            let is_for_pods = map.leads_only_to_pods(link)
                || (!has_default_route && networks.any(|it| it.gateway_link() == Some(&link.name)));
            if is_for_pods || !(has_default_route || link.running && !link.is_tunnel()) {
                continue;
            }
            let router = default.as_ref().and_then(|route| route.gateway);
            let mut candidates = router.into_iter().chain([own.first(), own.last()]);
            let neighbour = match candidates.find(|ip| *ip != own.ip() && own.contains(*ip)) {
                Some(neighbour) => neighbour,
                None if has_default_route => distant(family),
                None => continue,
            };
            return Ok(Some(Uplink {
                link,
                address: own.ip(),
                neighbour,
                has_default_route,
            }));
        }
        Ok(None)
    }
}
