//! The link whose child a pod gets.

use cleat_cni::{Error, Result, text};
use cleat_net::Rtnl;
use cleat_net::rtnl::{Link, Route};

/// The namespace that a link is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Node,
    Pod,
}

pub struct Master {
    pub link: Link,
    pub side: Side,
}

impl Master {
    /// With no `name`, it is the link of the default route. `rtnl` leads to `side`.
    pub(super) fn find(rtnl: &Rtnl, name: Option<&str>, side: Side) -> Result<Master> {
        let place = match side {
            Side::Node => "node",
            Side::Pod => "pod",
        };
        let found = match name {
            Some(name) => rtnl.link(name).ok().flatten().ok_or_else(|| {
                let name = text::quoted(name);
                format!("the {place} has no link {name}; name one that `ip link` lists there")
            }),
            None => of_default_route(rtnl)?.ok_or_else(|| {
                format!("missing, and the {place} has no default route by one link; name the link")
            }),
        };
        let link = found.map_err(|problem| Error::config("master", problem))?;
        Ok(Master { link, side })
    }

    /// Whether `link`, which is on `side`, is a child of this master, which is on the node.
    pub(super) fn has_child(&self, link: &Link, side: Side) -> bool {
        // A link in a pod can also be the child of a link of the pod's own.
        let has_master_on_node = link.peer_nsid.is_some() == (side == Side::Pod);
        !link.is_veth() && has_master_on_node && is_master_of(&self.link, link)
    }
}

/// The kernel gives a macvlan or an ipvlan on another of its kind to that one's own master.
pub(super) fn is_master_of(master: &Link, child: &Link) -> bool {
    let is_sibling = child.kind == master.kind && child.peer == master.peer;
    child.peer == Some(master.index) || is_sibling
}

/// IPv4's comes before IPv6's, and the kernel lists the preferred one first.
fn of_default_route(rtnl: &Rtnl) -> Result<Option<Link>> {
    for route in rtnl.routes()? {
        if route.table == Route::MAIN_TABLE
            && route.destination.prefix() == 0
            && let Some(link) = rtnl.link_at(route.link)?
        {
            return Ok(Some(link));
        }
    }
    Ok(None)
}
