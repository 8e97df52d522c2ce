//! `loopback`: brings up the pod's `lo`, whatever `CNI_IFNAME` says.

use cleat_cni::{Call, Cidr, Error, IpConfig, Outcome, Result};
use cleat_engine::attach::interface;
use cleat_engine::node::Pod;
use cleat_engine::plugin::{Engine, Health, Plugin, Role, nothing};
use cleat_net::Family;
use cleat_net::rtnl::{Link, LinkChange};

pub static PLUGIN: Plugin = Plugin {
    name: "loopback",
    role: Role::Other,
    restored: true,
    keys: Vec::new,
    health: Health::Nothing,
    add,
    del,
    check,
    gc: nothing,
    status: nothing,
};

fn loopback_of(pod: &Pod) -> Result<Link> {
    let link = pod.rtnl.link("lo")?;
    link.ok_or_else(|| Error::mismatch("the pod has no interface lo"))
}

fn add(_: Engine, call: &Call) -> Result<Outcome> {
    let previous = call.previous()?;
    let pod = Pod::open(call)?;
    let link = loopback_of(&pod)?;
    pod.rtnl.change_link(&link, &LinkChange::up())?;
    match previous {
        Some(previous) => Ok(previous),
        None => describe(&pod, &link),
    }
}

/// A result with `lo`, and its first loopback address of each family.
fn describe(pod: &Pod, link: &Link) -> Result<Outcome> {
    let mut listed = interface::for_result(link);
    listed.sandbox = Some(pod.path.clone());
    let mut outcome = Outcome::default();
    outcome.interfaces.push(listed);

    let addresses = pod.rtnl.addresses_of(link.index)?;
    for family in Family::BOTH {
        let first = addresses
            .iter()
            .map(|address| Cidr(address.network))
            .find(|address| Family::of(address.ip()) == family && address.ip().is_loopback());
        if let Some(address) = first {
            outcome.ips.push(IpConfig {
                interface: Some(0),
                address,
                gateway: None,
            });
        }
    }
    Ok(outcome)
}

fn del(_: Engine, call: &Call) -> Result<()> {
    let Some(pod) = Pod::if_present(call)? else {
        return Ok(());
    };
    let down = LinkChange {
        up: Some(false),
        ..LinkChange::default()
    };
    Ok(pod.rtnl.change_link(&loopback_of(&pod)?, &down)?)
}

fn check(_: Engine, call: &Call) -> Result<()> {
    if !loopback_of(&Pod::open(call)?)?.up {
        return Err(Error::mismatch("the pod's loopback interface is down"));
    }
    Ok(())
}
