//! `loopback`: brings up the pod's `lo`, whatever `CNI_IFNAME` says.

use cleat_cni::{Call, Cidr, Error, Interface, IpConfig, Outcome, Result};
use cleat_net::rtnl::{Link, LinkChange};

use crate::pod::Pod;
use crate::{Node, Plugin, nothing};

pub static PLUGIN: Plugin = Plugin {
    name: "loopback",
    restored: true,
    keys: Vec::new,
    add,
    del,
    check,
    gc: nothing,
    status: nothing,
};

fn link(pod: &Pod) -> Result<Link> {
    pod.rtnl
        .link("lo")?
        .ok_or_else(|| Error::mismatch("the pod has no interface lo"))
}

fn add(_: &Node, call: &Call) -> Result<Outcome> {
    let (previous, pod) = (call.previous()?, Pod::open(call)?);
    let link = link(&pod)?;
    pod.rtnl.change_link(&link, &LinkChange::up())?;
    if let Some(previous) = previous {
        return Ok(previous);
    }
    let addresses: Vec<Cidr> = pod
        .rtnl
        .addresses(link.index)?
        .iter()
        .map(|address| Cidr(address.network))
        .collect();
    let first = |ipv4: bool| {
        addresses
            .iter()
            .copied()
            .find(|address| address.is_ipv4() == ipv4 && address.ip().is_loopback())
    };
    Ok(Outcome {
        interfaces: vec![Interface {
            sandbox: Some(pod.path.clone()),
            ..crate::wire::Interface::describe(&link)
        }],
        ips: [true, false]
            .into_iter()
            .filter_map(first)
            .map(|address| IpConfig {
                interface: Some(0),
                address,
                gateway: None,
            })
            .collect(),
        ..Outcome::default()
    })
}

fn del(_: &Node, call: &Call) -> Result<()> {
    let Some(pod) = Pod::if_present(call)? else {
        return Ok(());
    };
    Ok(pod.rtnl.change_link(
        &link(&pod)?,
        &LinkChange {
            up: Some(false),
            ..LinkChange::default()
        },
    )?)
}

fn check(_: &Node, call: &Call) -> Result<()> {
    if link(&Pod::open(call)?)?.up {
        Ok(())
    } else {
        Err(Error::mismatch("the pod's loopback interface is down"))
    }
}
