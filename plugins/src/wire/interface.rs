//! The pod's interface: giving it addresses and routes, seeing that it is ready, and checking it.

use std::net::IpAddr;
use std::time::Duration;

use cleat_cni::{Code, Error, Mac, Outcome, Result};
use cleat_net::rtnl::{Link, LinkChange, Route};
use cleat_net::{Family, Rtnl, sysctl};

use crate::pod::Pod;

/// The kernel brings links and IPv6 addresses up from a work queue, usually within microseconds.
const UNTIL_READY: Duration = Duration::from_secs(10);

pub struct Interface<'a> {
    pod: &'a Pod,
    pub link: Link,
}

fn await_kernel(
    rtnl: &Rtnl,
    what: impl FnOnce() -> String,
    ready: impl FnMut() -> std::io::Result<bool>,
) -> Result<()> {
    let late = || {
        Error::new(
            Code::TRY_AGAIN,
            format!(
                "{} did not become ready within {} s; try again",
                what(),
                UNTIL_READY.as_secs()
            ),
        )
    };
    rtnl.wait_until(UNTIL_READY, ready)?
        .then_some(())
        .ok_or_else(late)
}

/// Waits until the kernel answers for a new address. IPv4 does at once.
pub fn wait_until_local(rtnl: &Rtnl, ip: IpAddr) -> Result<()> {
    let listed = || {
        Ok(rtnl
            .routes()?
            .iter()
            .any(|route| route.local && route.destination.ip() == ip))
    };
    // Inside a VRF the lookup misses the route, and only the listing shows it.
    let local = || {
        if ip.is_ipv4() || rtnl.route_to(ip)?.is_some_and(|route| route.local) {
            Ok(true)
        } else {
            listed()
        }
    };
    await_kernel(rtnl, || format!("the address {ip}"), local)
}

impl<'a> Interface<'a> {
    pub fn of(pod: &'a Pod) -> Result<Interface<'a>> {
        Ok(Interface {
            pod,
            link: pod.interface()?,
        })
    }

    pub fn described(&self) -> cleat_cni::Interface {
        cleat_cni::Interface {
            sandbox: Some(self.pod.path.clone()),
            ..Interface::describe(&self.link)
        }
    }

    /// A link as results list it.
    pub fn describe(link: &Link) -> cleat_cni::Interface {
        cleat_cni::Interface {
            name: link.name.clone(),
            mac: Some(Mac(link.mac).to_string()),
            ..Default::default()
        }
    }

    /// Adds the outcome's addresses, and brings the interface up.
    pub fn bring_up(&self, outcome: &Outcome, detect_duplicates: bool) -> Result<()> {
        if !outcome.ips.is_empty() {
            let ipv6 = outcome.ips.iter().any(|ip| !ip.address.is_ipv4());
            self.pod
                .namespace
                .enter(|| self.set_sysctls(ipv6, detect_duplicates))??;
        }
        for ip in &outcome.ips {
            self.pod
                .rtnl
                .add_address(&self.link, ip.address.0, 0, detect_duplicates)?;
        }
        Ok(self.pod.rtnl.change_link(&self.link, &LinkChange::up())?)
    }

    fn set_sysctls(&self, ipv6: bool, detect_duplicates: bool) -> Result<()> {
        let name = &self.link.name;
        // These fail where the kernel has no IPv6 or /proc/sys is read-only, and the pod works without them.
        let prefer = |family, setting, value| {
            drop(sysctl::write(
                &sysctl::of_link(family, name, setting),
                value,
            ))
        };
        prefer(
            Family::V6,
            "accept_dad",
            if detect_duplicates { "1" } else { "0" },
        );
        if detect_duplicates {
            // Otherwise a pod in hairpin mode takes its own probe for a rival's.
            prefer(Family::V6, "enhanced_dad", "1");
        }
        prefer(Family::V4, "arp_notify", "1");
        if ipv6 {
            ["lo", name].iter().try_for_each(|link| {
                sysctl::ensure(&sysctl::of_link(Family::V6, link, "disable_ipv6"), "0")
            })?;
            prefer(Family::V6, "keep_addr_on_down", "1");
            prefer(Family::V6, "ndisc_notify", "1");
        }
        Ok(())
    }

    /// Waits until the interface, the node's `links` and the pod's addresses all carry packets.
    pub fn await_ready(&self, node: &Rtnl, links: &[&Link], outcome: &Outcome) -> Result<()> {
        let inner = &self.pod.rtnl;
        for (rtnl, link) in [(inner, &self.link)]
            .into_iter()
            .chain(links.iter().map(|link| (node, *link)))
        {
            // A link that is gone fails the next step, with a better message.
            await_kernel(
                rtnl,
                || format!("the link {}", link.name),
                || Ok(rtnl.link_at(link.index)?.is_none_or(|link| link.running)),
            )?;
        }
        for ip in outcome
            .ips
            .iter()
            .map(|ip| ip.address.ip())
            .filter(IpAddr::is_ipv6)
        {
            let state = || {
                Ok::<_, std::io::Error>(
                    inner
                        .addresses(self.link.index)?
                        .into_iter()
                        .find(|address| address.network.ip() == ip),
                )
            };
            await_kernel(
                inner,
                || format!("the address {ip}"),
                || Ok(state()?.is_none_or(|address| !address.tentative || address.duplicate)),
            )?;
            if state()?.is_some_and(|address| address.duplicate) {
                return Err(Error::conflict(format!(
                    "duplicate address detection found {ip} in use on the link; remove it there"
                )));
            }
            wait_until_local(inner, ip)?;
        }
        Ok(())
    }

    /// Adds the outcome's routes. One without a gateway goes through its family's.
    pub fn add_routes(&self, outcome: &Outcome) -> Result<()> {
        for (index, route) in outcome.routes.iter().enumerate() {
            let added = self
                .pod
                .rtnl
                .add_route(&kernel_route(route, outcome, &self.link));
            added.map_err(|error| {
                Error::config(
                    &format!("ipam.routes[{index}]"),
                    format!("{error}; correct or remove the route"),
                )
            })?;
        }
        Ok(())
    }

    /// Tells the neighbours the pod's MAC: they may remember an earlier holder of its address. The kernel's own
    /// announcement came before the bridge port was open, and setting the MAC again repeats it.
    pub fn announce(&self) -> Result<()> {
        Ok(self.pod.rtnl.change_link(
            &self.link,
            &LinkChange {
                mac: Some(self.link.mac),
                ..LinkChange::default()
            },
        )?)
    }
}

fn kernel_route(route: &cleat_cni::Route, outcome: &Outcome, link: &Link) -> Route {
    let scope = route.scope.unwrap_or(0);
    Route {
        // A route of link scope has its destination on the link itself.
        gateway: route
            .gw
            .or(outcome
                .gateway(route.dst.is_ipv4())
                .filter(|_| scope < Route::LINK_SCOPE))
            .filter(|ip| !ip.is_unspecified()),
        table: route
            .table
            .filter(|table| *table != 0)
            .unwrap_or(Route::MAIN_TABLE),
        scope,
        priority: route.priority,
        mtu: route.mtu,
        advmss: route.advmss,
        ..Route::new(route.dst.subnet().0, link.index)
    }
}

/// Compares the pod's interface, addresses and routes with `previous`, and returns the interface.
pub fn check_interface(pod: &Pod, previous: &Outcome, up: bool) -> Result<Link> {
    let (link, name) = (pod.interface()?, &pod.ifname);
    let differs = |difference: String| Err(Error::mismatch(difference));
    let Some(listed) = previous
        .interfaces
        .iter()
        .find(|listed| listed.name == **name && listed.sandbox.is_some())
    else {
        return Err(Error::config(
            "prevResult",
            format!("lists no interface {name} in a sandbox; give the result of this pod's ADD"),
        ));
    };
    if let Some(mac) = listed
        .mac
        .as_ref()
        .filter(|mac| mac.parse() != Ok(Mac(link.mac)))
    {
        return differs(format!("the MAC of {name} is {}, not {mac}", Mac(link.mac)));
    }
    if up && !link.up {
        return differs(format!("the pod's interface {name} is down"));
    }
    let addresses = pod.rtnl.addresses(link.index)?;
    if let Some(address) = previous
        .addresses_of(name)
        .iter()
        .find(|wanted| !addresses.iter().any(|address| address.network == wanted.0))
    {
        return differs(format!(
            "the pod's interface {name} lacks the address {address}"
        ));
    }
    let routes = pod.rtnl.routes()?;
    for route in &previous.routes {
        let wanted = kernel_route(route, previous, &link);
        // A later plugin may move routes to another table, and the kernel merges IPv6 next hops.
        let same = |found: &Route| {
            found.destination == wanted.destination
                && (route.table.is_none() || found.table == wanted.table)
                && (found.link == 0 || found.gateway == wanted.gateway)
        };
        if !routes.iter().any(same) {
            return differs(format!("the pod lacks the route {wanted}"));
        }
    }
    Ok(link)
}
