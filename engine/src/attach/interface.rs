//! The pod's interface: giving it addresses and routes, and waiting until it carries packets.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use cleat_cni::{Code, Error, Interface, Mac, Outcome, Result};
use cleat_net::rtnl::{Address, Link, LinkChange, NewAddress};
use cleat_net::{Family, Rtnl, sysctl};

use crate::node::Pod;
use crate::record::kernel_route;

/// The kernel brings links and IPv6 addresses up from a work queue, usually within microseconds.
const UNTIL_READY: Duration = Duration::from_secs(10);

/// The kernel turns IPv6 off on a link whose MTU is smaller than this.
pub const LEAST_MTU_FOR_IPV6: u32 = 1280;

/// Fails if the outcome has an IPv6 address, and the link's MTU is too small for that.
pub(super) fn check_mtu(link: &Link, outcome: &Outcome) -> Result<()> {
    if link.mtu >= LEAST_MTU_FOR_IPV6 || outcome.ips.iter().all(|ip| ip.address.is_ipv4()) {
        return Ok(());
    }
    let problem = format!(
        "the pod's link gets {}, and IPv6 needs {LEAST_MTU_FOR_IPV6}; raise it, or leave IPv6 out",
        link.mtu
    );
    Err(Error::config("mtu", problem))
}

/// IPv6's duplicate address detection. It delays an ADD by a second or two.
#[derive(Clone, Copy, PartialEq)]
pub enum Dad {
    On,
    Off,
    /// It is left as the pod's namespace has it, which is on unless someone chose otherwise.
    AsInThePod,
}

pub struct PodInterface<'a> {
    pub pod: &'a Pod,
    pub link: Link,
}

impl<'a> PodInterface<'a> {
    pub fn of(pod: &'a Pod) -> Result<PodInterface<'a>> {
        let link = pod.interface()?;
        Ok(PodInterface { pod, link })
    }

    /// The interface as a result lists it.
    pub fn for_result(&self) -> Interface {
        Interface {
            sandbox: Some(self.pod.path.clone()),
            ..for_result(&self.link)
        }
    }

    /// Adds the outcome's addresses, and sets the interface up.
    pub fn bring_up(&self, outcome: &Outcome, dad: Dad) -> Result<()> {
        if !outcome.ips.is_empty() {
            self.prepare(outcome, dad)?;
        }
        for ip in &outcome.ips {
            let mut address = NewAddress::new(ip.address.0);
            address.detect_duplicates = dad != Dad::Off;
            self.pod.rtnl.assign_address(&self.link, &address)?;
        }
        Ok(self.pod.rtnl.change_link(&self.link, &LinkChange::up())?)
    }

    fn prepare(&self, outcome: &Outcome, dad: Dad) -> Result<()> {
        check_mtu(&self.link, outcome)?;
        let rtnl = &self.pod.rtnl;
        // A pod works without this, as it does without the settings of `try_to_set`.
        let _ = rtnl.turn_on_arp_notify(&self.link);
        if outcome.ips.iter().all(|ip| ip.address.is_ipv4()) {
            // Such a pod usually needs no sysctl, which would slow down all later ADDs.
            let is_ready = match dad {
                Dad::AsInThePod => true,
                Dad::Off => self.link.has_plain_ipv6 && rtnl.assign_link_local(&self.link).is_ok(),
                Dad::On => false,
            };
            if is_ready {
                return Ok(());
            }
        }
        self.pod
            .namespace
            .enter(|| self.set_sysctls(outcome, dad))?
    }

    /// The calling thread is inside the pod.
    fn set_sysctls(&self, outcome: &Outcome, dad: Dad) -> Result<()> {
        let link = &self.link;
        match dad {
            Dad::On => {
                try_to_set(Family::V6, link, "accept_dad", "1");
                // Otherwise a pod in hairpin mode takes its own probe for a rival's.
                try_to_set(Family::V6, link, "enhanced_dad", "1");
            }
            Dad::Off => try_to_set(Family::V6, link, "accept_dad", "0"),
            Dad::AsInThePod => {}
        }
        if outcome.ips.iter().any(|ip| !ip.address.is_ipv4()) {
            for name in ["lo", &link.name] {
                sysctl::ensure(&sysctl::of_link(Family::V6, name, "disable_ipv6"), "0")?;
            }
            try_to_set(Family::V6, link, "keep_addr_on_down", "1");
            try_to_set(Family::V6, link, "ndisc_notify", "1");
        }
        Ok(())
    }

    /// Waits until the interface is running.
    pub fn await_running(&self) -> Result<()> {
        await_running(&self.pod.rtnl, &self.link)
    }

    /// Waits until the pod answers on its addresses. Fails if one is found to be a duplicate.
    pub fn await_addresses(&self, outcome: &Outcome) -> Result<()> {
        for ip in outcome.ips.iter().map(|ip| ip.address.ip()) {
            // An IPv4 address works at once.
            if ip.is_ipv4() {
                continue;
            }
            await_kernel(&self.pod.rtnl, &format!("the address {ip}"), || {
                let address = self.address(ip)?;
                Ok(address.is_none_or(|address| !address.tentative || address.duplicate))
            })?;
            if self.address(ip)?.is_some_and(|address| address.duplicate) {
                return Err(Error::conflict(format!(
                    "duplicate address detection found {ip} in use on the link; remove it there"
                )));
            }
            await_local(&self.pod.rtnl, ip)?;
        }
        Ok(())
    }

    fn address(&self, ip: IpAddr) -> io::Result<Option<Address>> {
        let mut addresses = self.pod.rtnl.addresses_of(self.link.index)?.into_iter();
        Ok(addresses.find(|address| address.network.ip() == ip))
    }

    pub fn add_routes(&self, outcome: &Outcome) -> Result<()> {
        for (index, route) in outcome.routes.iter().enumerate() {
            let route = kernel_route(route, outcome, &self.link);
            if let Err(error) = self.pod.rtnl.add_route(&route) {
                let key = format!("ipam.routes[{index}]");
                let problem = format!("{error}; correct or remove the route");
                return Err(Error::config(&key, problem));
            }
        }
        Ok(())
    }

    /// Tells the neighbours the pod's MAC, since they may remember an earlier holder of its
    /// address. The kernel's own announcement came before the bridge port was open. Setting the
    /// same MAC again makes the kernel repeat it.
    pub fn announce(&self) -> Result<()> {
        let change = LinkChange {
            mac: Some(self.link.mac),
            ..LinkChange::default()
        };
        Ok(self.pod.rtnl.change_link(&self.link, &change)?)
    }
}

/// A link on the node, as a result lists it.
pub fn for_result(link: &Link) -> Interface {
    Interface {
        name: link.name.clone(),
        mac: Some(Mac(link.mac).to_string()),
        ..Interface::default()
    }
}

/// Sets a sysctl of a link in the calling thread's namespace, if it can. It cannot where the kernel
/// has no IPv6 or /proc/sys is read-only, so this is for settings that a pod works without.
pub fn try_to_set(family: Family, link: &Link, setting: &str, value: &str) {
    let _ = sysctl::write(&sysctl::of_link(family, &link.name, setting), value);
}

/// Finds a link that the caller has just made.
pub fn find_new_link(rtnl: &Rtnl, name: &str) -> Result<Link> {
    rtnl.link(name)?.ok_or_else(|| {
        let problem = format!("{name} vanished as it was made; try again");
        Error::new(Code::TRY_AGAIN, problem)
    })
}

/// Waits until the kernel has acted on a link's carrier.
pub fn await_running(rtnl: &Rtnl, link: &Link) -> Result<()> {
    await_kernel(rtnl, &format!("the link {}", link.name), || {
        // A link that is gone fails the next step, with a better message.
        Ok(rtnl.link_at(link.index)?.is_none_or(|link| link.running))
    })
}

/// Waits until the namespace of `rtnl` answers on an address that it has just been given.
pub fn await_local(rtnl: &Rtnl, ip: IpAddr) -> Result<()> {
    await_local_route(rtnl, None, ip)
}

/// The same where other links may have the address already, as all of ptp's host links do.
pub fn await_local_on(rtnl: &Rtnl, link: &Link, ip: IpAddr) -> Result<()> {
    await_local_route(rtnl, Some(link.index), ip)
}

/// With no `link`, any link's route will do.
fn await_local_route(rtnl: &Rtnl, link: Option<u32>, ip: IpAddr) -> Result<()> {
    if ip.is_ipv4() {
        return Ok(());
    }
    await_kernel(rtnl, &format!("the address {ip}"), || {
        if rtnl.route_by(link, ip)?.is_some_and(|route| route.local) {
            return Ok(true);
        }
        // Inside a VRF the lookup misses the route, and only the listing shows it.
        let mut routes = rtnl.routes()?;
        routes.retain(|route| route.local && route.destination.ip() == ip);
        Ok(routes
            .iter()
            .any(|route| link.is_none_or(|link| route.link == link)))
    })
}

fn await_kernel(rtnl: &Rtnl, what: &str, ready: impl FnMut() -> io::Result<bool>) -> Result<()> {
    if rtnl.wait_until(UNTIL_READY, ready)? {
        return Ok(());
    }
    let seconds = UNTIL_READY.as_secs();
    let problem = format!("{what} did not become ready within {seconds} s; try again");
    Err(Error::new(Code::TRY_AGAIN, problem))
}
