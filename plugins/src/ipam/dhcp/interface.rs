//! The interface that a lease is for: finding it, and making its address follow the lease.

use std::path::PathBuf;
use std::time::Duration;

use cleat_cni::Result;
use cleat_engine::Node;
use cleat_ipam::Life;
use cleat_net::datagram::LinkSocket;
use cleat_net::rtnl::{Lifetime, Link, Route};
use cleat_net::{Namespace, Rtnl, namespace};
use dhcproto::v4::CLIENT_PORT;

use super::lease::{Lease, PodRoute};
use super::store::Store;
use super::time::{Phase, Term};

/// The kernel counts a lifetime in whole seconds, so it may remove an address this much early.
const ROUNDING: Duration = Duration::from_secs(2);
/// A pod that is a router may have any number of routes, and puts its own back itself.
const MOST_ROUTES: usize = 256;
const LOCAL_TABLE: u32 = 255;

pub enum Whereabouts {
    Found(Box<Interface>),
    /// The pod or its interface is gone. The text gives the proof.
    Gone(&'static str),
    /// The pod may live, but no path leads to it.
    OutOfReach,
}

/// It keeps the pod's namespace alive.
pub struct Interface {
    /// The path by which the namespace was opened.
    pub path: PathBuf,
    namespace: Namespace,
    rtnl: Rtnl,
    pub link: Link,
}

/// Opens a socket for DHCP on a link of the namespace.
pub fn open_socket(namespace: &Namespace, link: &Link) -> Result<LinkSocket> {
    Ok(namespace.enter(|| LinkSocket::open(link, CLIENT_PORT))??)
}

/// An ipvlan shares its MAC, and gets only what is sent to everyone or to an address that it has.
pub fn needs_broadcast(link: &Link) -> bool {
    link.kind == "ipvlan"
}

impl Interface {
    pub fn find(node: &Node, store: &Store, lease: &Lease) -> Result<Whereabouts> {
        let found = find_namespace(node, store, lease)?;
        // The stamp is checked last, so it also shows that the nsid was still the pod's.
        let (path, namespace) = match (lease.life(node), found) {
            (Life::Dead(proof), _) => return Ok(Whereabouts::Gone(proof)),
            (Life::Alive, Some(found)) => found,
            _ => return Ok(Whereabouts::OutOfReach),
        };
        let rtnl = Rtnl::inside(&namespace)?;
        let Some(link) = rtnl.link_at(lease.link)? else {
            return Ok(Whereabouts::Gone("its interface is gone"));
        };
        Ok(Whereabouts::Found(Box::new(Interface {
            path,
            namespace,
            rtnl,
            link,
        })))
    }

    pub fn open_socket(&self) -> Result<LinkSocket> {
        open_socket(&self.namespace, &self.link)
    }

    /// Makes the address end with the lease. While both last, notes in the lease what is to be put
    /// back after an end.
    pub fn follow(&self, lease: &mut Lease) -> Result<()> {
        let Some(term) = lease.term else {
            return Ok(());
        };
        if term.phase() == Phase::Ended {
            return self.remove_address(lease);
        }
        lease.mac = self.link.mac;
        // The routes are read first: if the address is still there afterwards, they are whole.
        let routes = self.routes()?;
        let Some(lifetime) = self.lifetime(lease)? else {
            if !has_all_but_ended(term) {
                lease.installed = None;
            }
            return Ok(());
        };
        let allowed = term.lifetime();
        if lifetime.0.abs_diff(allowed.0) > ROUNDING.as_secs() as u32 {
            self.rtnl
                .assign_for(&self.link, lease.address().0, allowed)?;
        }
        // A link that is down has no routes.
        if self.link.up {
            let routes = routes.iter().take(MOST_ROUTES).map(PodRoute::of);
            lease.installed = Some(routes.collect());
        }
        Ok(())
    }

    /// Gives the address the new term. If the lease's end has taken the address and its routes,
    /// they are put back. Returns whether they were.
    pub fn extend(&self, lease: &Lease, term: Term) -> Result<bool> {
        let address = lease.address().0;
        if self.lifetime(lease)?.is_some() {
            self.rtnl.assign_for(&self.link, address, term.lifetime())?;
            return Ok(false);
        }
        if let Some(routes) = &lease.installed
            && lease.term.is_some_and(has_all_but_ended)
        {
            self.rtnl.assign_for(&self.link, address, term.lifetime())?;
            self.put_back(routes)?;
            return Ok(true);
        }
        Ok(false)
    }

    fn put_back(&self, saved: &[PodRoute]) -> Result<()> {
        let wanted: Vec<Route> = saved.iter().map(|it| it.through(&self.link)).collect();
        let present = self.routes()?;
        for route in wanted.iter().filter(|route| !present.contains(route)) {
            // A route that the kernel refuses by now must not cost the pod its lease.
            let _ = self.rtnl.add_route(route);
        }
        // The address has brought a route to its subnet, which a plugin may have moved or replaced.
        for route in present.iter().filter(|route| !wanted.contains(route)) {
            self.rtnl.delete_connected_route(route)?;
        }
        Ok(())
    }

    pub fn remove_address(&self, lease: &Lease) -> Result<()> {
        Ok(self.rtnl.delete_address(&self.link, lease.address().0)?)
    }

    fn lifetime(&self, lease: &Lease) -> Result<Option<Lifetime>> {
        Ok(self.rtnl.lifetime_of(&self.link, lease.address().0)?)
    }

    /// The link's IPv4 routes. Those by which a gateway is reached come first.
    fn routes(&self) -> Result<Vec<Route>> {
        let mut routes = self.rtnl.routes()?;
        routes.retain(|route| {
            let is_automatic = route.local || route.table == LOCAL_TABLE;
            route.link == self.link.index && route.destination.is_ipv4() && !is_automatic
        });
        routes.sort_by_key(|route| route.gateway.is_some());
        Ok(routes)
    }
}

fn has_all_but_ended(term: Term) -> bool {
    term.end.time_left() <= ROUNDING
}

/// Opens the namespace that has the lease's nsid. The saved path may be that of a process which has
/// ended, so any other will do.
fn find_namespace(
    node: &Node,
    store: &Store,
    lease: &Lease,
) -> Result<Option<(PathBuf, Namespace)>> {
    let Some(pod) = lease.namespace else {
        let own = Namespace::own()?;
        return Ok(Some(("/proc/self/ns/net".into(), own)));
    };
    let rtnl = node.rtnl()?;
    let open = |path: PathBuf| {
        let namespace = Namespace::open(&path).ok()??;
        let nsid = rtnl.nsid_of(&namespace).ok()??;
        (nsid == pod.nsid).then_some((path, namespace))
    };
    let found = open(store.reach(&lease.netns));
    if found.is_some() || lease.life(node).is_dead() {
        return Ok(found);
    }
    Ok(namespace::visible()?.into_iter().find_map(open))
}
