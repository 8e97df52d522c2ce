//! A route of a result, as the kernel takes it.

use cleat_cni::Outcome;
use cleat_net::rtnl::{Link, Route};

/// `route` is one of the routes of `outcome`, and `link` is the pod's interface.
pub fn kernel_route(route: &cleat_cni::Route, outcome: &Outcome, link: &Link) -> Route {
    let mut kernel = Route::new(route.dst.subnet().0, link.index);
    kernel.scope = route.scope.unwrap_or(0);
    kernel.priority = route.priority;
    kernel.mtu = route.mtu;
    kernel.advmss = route.advmss;
    if let Some(table) = route.table
        && table != 0
    {
        kernel.table = table;
    }
    // A route without a next hop goes through its family's gateway, unless its scope says that the
    // destination is on the link itself.
    let mut gateway = route.gw;
    if gateway.is_none() && kernel.scope < Route::LINK_SCOPE {
        gateway = outcome.gateway_for(route.dst.ip());
    }
    kernel.gateway = gateway.filter(|ip| !ip.is_unspecified());
    kernel
}
