//! `bandwidth`: limits a pod's traffic with token buckets on the node's end of its link.

use cleat_cni::{Call, Error, Outcome, Result, json};
use cleat_net::rtnl::Link;
use serde::Deserialize;

use crate::attachment::teardown::unshared_ifb;
use crate::attachment::{Record, Tag, chained, ifb_name};
use crate::pod::Pod;
use crate::wire::Interface;
use crate::{Node, Plugin};

pub static PLUGIN: Plugin = Plugin {
    name: "bandwidth",
    restored: true,
    keys: json::keys_of::<Keys>,
    add,
    del,
    check,
    gc: chained::gc,
    status: |_, call| limits(call).map(drop),
};

/// Rates are in bits a second, and bursts in bits.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    ingress_rate: Option<u64>,
    ingress_burst: Option<u64>,
    egress_rate: Option<u64>,
    egress_burst: Option<u64>,
}

/// In bytes.
#[derive(Clone, Copy)]
struct Limit {
    rate: u64,
    burst: u32,
}

impl Limit {
    fn new(direction: &str, rate: Option<u64>, burst: Option<u64>) -> Result<Option<Limit>> {
        let invalid =
            |key: &str, problem: &str| Err(Error::config(&format!("{direction}{key}"), problem));
        match (rate.unwrap_or(0), burst.unwrap_or(0)) {
            (0, 0) => Ok(None),
            (..8, _) => invalid(
                "Rate",
                "must be at least 8 bits a second when a burst is set; set it, or remove both",
            ),
            (_, ..8) => invalid(
                "Burst",
                "must be at least 8 bits when a rate is set; set it, or remove both",
            ),
            (rate, burst) => match u32::try_from(burst / 8) {
                Ok(burst) if burst < u32::MAX => Ok(Some(Limit {
                    rate: rate / 8,
                    burst,
                })),
                _ => invalid("Burst", "cannot be more than 4 GB; lower it"),
            },
        }
    }
}

/// The limits into and out of the pod. The config's own keys win over the runtime's.
fn limits(call: &Call) -> Result<[Option<Limit>; 2]> {
    let own: Keys = call.typed()?;
    let keys = if own == Keys::default() {
        call.nested(&["runtimeConfig", "bandwidth"])?
            .unwrap_or_default()
    } else {
        own
    };
    Ok([
        Limit::new("ingress", keys.ingress_rate, keys.ingress_burst)?,
        Limit::new("egress", keys.egress_rate, keys.egress_burst)?,
    ])
}

fn host_link(node: &Node, call: &Call) -> Result<Link> {
    let pod = Pod::open(call)?;
    let problem = || {
        format!(
            "the pod's {} is not a veth to this node; list bandwidth after bridge or ptp",
            pod.ifname
        )
    };
    pod.host_link(node)?
        .ok_or_else(|| Error::config("prevResult", problem()))
}

fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let ([ingress, egress], mut outcome) = (limits(call)?, call.required_previous()?);
    if ingress.is_none() && egress.is_none() {
        return Ok(outcome);
    }
    let link = host_link(node, call)?;
    let (_lock, mut record) = chained::begin(
        node,
        call,
        &outcome.addresses_of(&call.attachment()?.ifname),
    )?;
    if record.shaped {
        node.rtnl()?.stop_shaping(&link)?;
    }
    record.shaped = true;
    let shaped = record
        .save(node)
        .and_then(|()| shape(node, &record, &link, ingress, egress));
    if shaped.is_err() {
        node.in_passing(unshape(node, &record.owner, Some(link)));
    }
    outcome
        .interfaces
        .extend(shaped?.iter().map(Interface::describe));
    Ok(outcome)
}

/// A qdisc shapes only what a link sends, so the pod's outgoing traffic is redirected to an ifb, which is returned.
fn shape(
    node: &Node,
    record: &Record,
    link: &Link,
    ingress: Option<Limit>,
    egress: Option<Limit>,
) -> Result<Option<Link>> {
    let (rtnl, name) = (node.rtnl()?, ifb_name(&record.owner));
    ingress.map_or(Ok(()), |limit| {
        rtnl.limit_rate(link, limit.rate, limit.burst)
    })?;
    let Some(limit) = egress else { return Ok(None) };
    if rtnl.link(&name)?.is_none() {
        rtnl.add_ifb(&name, link.mtu)?;
    }
    let ifb = rtnl.link(&name)?.ok_or_else(|| {
        Error::new(
            cleat_cni::Code::TRY_AGAIN,
            format!("{name} vanished as it was made; try again"),
        )
    })?;
    rtnl.limit_rate(&ifb, limit.rate, limit.burst)?;
    if rtnl.redirection(link)? != Some(ifb.index) {
        rtnl.redirect_incoming(link, &ifb)?;
    }
    Ok(Some(ifb))
}

/// The redirection goes before the ifb, so that the pod is not cut off in between.
fn unshape(node: &Node, owner: &cleat_cni::Attachment, link: Option<Link>) -> Result<()> {
    let (rtnl, ifb) = (node.rtnl()?, unshared_ifb(node, owner)?);
    let record = Record::load(node, &Tag::of(owner))?.filter(|record| record.shaped);
    if let Some(link) = link.filter(|link| {
        record.is_some()
            || rtnl
                .redirection(link)
                .is_ok_and(|to| to.is_some() && to == ifb.as_ref().map(|ifb| ifb.index))
    }) {
        rtnl.stop_shaping(&link)?;
    }
    if let Some(ifb) = ifb {
        node.changed();
        rtnl.delete_link(&ifb)?;
    }
    record.map_or(Ok(()), |mut record| {
        record.shaped = false;
        record.settle(node)
    })
}

fn del(node: &Node, call: &Call) -> Result<()> {
    let owner = call.attachment()?;
    let tag = Tag::of(&owner);
    let (_lock, recorded) = (
        node.lock_attachment(&tag)?,
        Record::load(node, &tag)?.and_then(|record| record.nsid),
    );
    // The path may lead to another pod by now.
    let by_path = || Pod::if_present(call)?.map_or(Ok(None), |pod| pod.host_link(node));
    let link = match tag.link(node)? {
        None => by_path()?.filter(|link| recorded.is_none() || link.peer_nsid == recorded),
        ours => ours,
    };
    unshape(node, &owner, link)
}

fn check(node: &Node, call: &Call) -> Result<()> {
    let ([ingress, egress], rtnl) = (limits(call)?, node.rtnl()?);
    call.required_previous()?;
    if ingress.is_none() && egress.is_none() {
        return Ok(());
    }
    let link = host_link(node, call)?;
    let ifb = rtnl
        .redirection(&link)?
        .map(|index| rtnl.link_at(index))
        .transpose()?
        .flatten()
        .filter(|ifb| ifb.up);
    for (direction, limit, shaper) in [
        ("ingress", ingress, Some(&link)),
        ("egress", egress, ifb.as_ref()),
    ] {
        if limit.is_some()
            && shaper
                .map(|shaper| rtnl.rate_limit(shaper))
                .transpose()?
                .flatten()
                != limit.map(|limit| limit.rate)
        {
            return Err(Error::mismatch(format!(
                "the {direction} limit on {} is missing, or has another rate",
                link.name
            )));
        }
    }
    Ok(())
}
