//! The keys of bridge and ptp about what a pod sends beyond the node.

use cleat_cni::{Call, Result};
use cleat_net::Family;
use cleat_net::rtnl::{Link, Route};
use serde::Deserialize;

use crate::node::Node;
use crate::record::Ranges;

/// The largest MTU that a veth takes.
const LARGEST_MTU: u32 = 65535;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    mtu_from_uplink: bool,
    pub ip_masq_exclude: Ranges,
}

impl Keys {
    pub fn read(call: &Call) -> Result<Keys> {
        let keys: Keys = call.typed()?;
        keys.ip_masq_exclude.check("ipMasqExclude")?;
        Ok(keys)
    }

    /// The MTU that a pod would get now. `configured` is the config's `mtu`. `None` leaves it to the
    /// kernel.
    pub fn mtu(&self, node: &Node, configured: Option<u32>) -> Result<Option<u32>> {
        if !self.mtu_from_uplink {
            return Ok(configured);
        }
        let Some(of_uplink) = narrowest(node)? else {
            node.warn("mtuFromUplink has no effect, since the node has no default route");
            return Ok(configured);
        };
        Ok(Some(of_uplink.mtu.min(configured.unwrap_or(LARGEST_MTU))))
    }
}

/// The narrowest link of the default routes that the node prefers, over both families and all next
/// hops. Where a route has a lower MTU than its link, the link is given with that.
pub fn narrowest(node: &Node) -> Result<Option<Link>> {
    let rtnl = node.rtnl()?;
    let mut defaults: Vec<Route> = rtnl.hops()?.into_iter().map(|hop| hop.route).collect();
    defaults.retain(|route| route.table == Route::MAIN_TABLE && route.destination.prefix() == 0);

    let mut links = Vec::new();
    for route in &defaults {
        if defaults.iter().any(|other| outranks(other, route)) {
            continue;
        }
        let Some(mut link) = rtnl.link_at(route.link)? else {
            continue;
        };
        if route.mtu != 0 {
            link.mtu = link.mtu.min(route.mtu);
        }
        links.push(link);
    }
    Ok(links.into_iter().min_by_key(|link| link.mtu))
}

fn outranks(route: &Route, other: &Route) -> bool {
    let family = |route: &Route| Family::of(route.destination.ip());
    family(route) == family(other) && route.priority < other.priority
}
