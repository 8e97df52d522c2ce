//! `bandwidth`: limits a pod's traffic with token buckets on the node's end of its link.
//!
//! A qdisc shapes only what a link sends. So traffic into the pod is shaped on the host link, and
//! traffic out of it is redirected to an ifb link and shaped there. Where another program has the
//! host link's root qdisc, traffic into the pod goes through an ifb link too.

mod backstop;
mod limit;

use cleat_cni::{Call, Error, Outcome, Result, json};
use cleat_engine::attach::{chained, interface};
use cleat_engine::node::{Node, Pod};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::{Record, Tag, names};
use cleat_engine::teardown::ifb;
use cleat_net::rtnl::Link;
use serde::Deserialize;

use limit::Limit;

pub static PLUGIN: Plugin = Plugin {
    name: "bandwidth",
    role: Role::Other,
    restored: true,
    keys: json::keys_of::<Keys>,
    health: Health::OnTheNode(|record| record.shaped),
    add,
    del,
    check,
    gc: chained::gc,
    status,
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

struct Limits {
    /// Into the pod.
    ingress: Option<Limit>,
    /// Out of the pod.
    egress: Option<Limit>,
}

impl Limits {
    /// The config's own keys win over the runtime's.
    fn read(call: &Call) -> Result<Limits> {
        let mut keys: Keys = call.typed()?;
        if keys == Keys::default() {
            let of_runtime = call.nested(&["runtimeConfig", "bandwidth"])?;
            keys = of_runtime.unwrap_or_default();
        }
        Ok(Limits {
            ingress: Limit::new("ingress", keys.ingress_rate, keys.ingress_burst)?,
            egress: Limit::new("egress", keys.egress_rate, keys.egress_burst)?,
        })
    }

    fn is_empty(&self) -> bool {
        self.ingress.is_none() && self.egress.is_none()
    }
}

fn host_link(node: &Node, pod: &Pod) -> Result<Link> {
    pod.host_link(node)?.ok_or_else(|| {
        let problem = format!(
            "the pod's {} is not a veth to this node; list bandwidth after bridge or ptp",
            pod.ifname
        );
        Error::config("prevResult", problem)
    })
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let node = engine.node;
    let limits = Limits::read(call)?;
    let mut outcome = call.required_previous()?;
    if limits.is_empty() {
        return Ok(outcome);
    }
    let pod = Pod::open(call)?;
    let link = host_link(node, &pod)?;
    let addresses = outcome.addresses_of(&pod.ifname);
    let (_lock, mut record) = chained::begin(engine, call, &addresses)?;
    // A second ADD replaces the limits of the first.
    if record.shaped {
        pod.rtnl.remove_backstop(&pod.interface()?)?;
        node.rtnl()?.stop_shaping(&link)?;
        ifb::remove_for_ingress(node, &record.owner)?;
    }
    match shape(node, &pod, &mut record, &link, &limits) {
        Ok(Some(ifb)) => outcome.interfaces.push(interface::for_result(&ifb)),
        Ok(None) => {}
        Err(error) => {
            node.warn_on_error(unshape(node, call, Some(link)));
            return Err(error);
        }
    }
    Ok(outcome)
}

/// Returns the ifb link of the egress limit, if there is one.
fn shape(
    node: &Node,
    pod: &Pod,
    record: &mut Record,
    link: &Link,
    limits: &Limits,
) -> Result<Option<Link>> {
    record.shaped = true;
    record.save(node)?;

    if let Some(limit) = limits.ingress {
        limit_ingress(node, record, link, limit)?;
    }
    let Some(limit) = limits.egress else {
        return Ok(None);
    };
    let rtnl = node.rtnl()?;
    let ifb = limited_ifb(node, &names::ifb(&record.owner), link, limit)?;
    if rtnl.redirection(link)? != Some(ifb.index) {
        rtnl.redirect_incoming(link, &ifb)?;
    }
    backstop::add(pod, limit)?;
    Ok(Some(ifb))
}

fn limit_ingress(node: &Node, record: &Record, link: &Link, limit: Limit) -> Result<()> {
    let rtnl = node.rtnl()?;
    if !rtnl.has_foreign_root_qdisc(link)? {
        return Ok(rtnl.limit_rate(link, limit.rate, limit.burst())?);
    }
    let ifb = limited_ifb(node, &names::ingress_ifb(&record.owner), link, limit)?;
    if !rtnl.redirect_outgoing(link, &ifb)? {
        return Err(Error::conflict(format!(
            "ingressRate: another program has a root qdisc and an ingress qdisc on {}; have it use \
             clsact in place of the ingress qdisc",
            link.name
        )));
    }
    Ok(())
}

/// Finds or makes an ifb link for the traffic of `link`, and gives it the limit.
fn limited_ifb(node: &Node, name: &str, link: &Link, limit: Limit) -> Result<Link> {
    let rtnl = node.rtnl()?;
    if rtnl.link(name)?.is_none() {
        rtnl.add_ifb(name, link.mtu)?;
    }
    let ifb = interface::find_new_link(rtnl, name)?;
    rtnl.limit_rate(&ifb, limit.rate, limit.burst())?;
    Ok(ifb)
}

/// The redirection goes before the ifb link, so that the pod is not cut off in between.
fn unshape(node: &Node, call: &Call, link: Option<Link>) -> Result<()> {
    let rtnl = node.rtnl()?;
    let owner = &call.attachment()?;
    let ifb = ifb::unless_used_besides(node, owner, link.as_ref())?;
    let record = Record::load(node, &Tag::of(owner))?.filter(|record| record.shaped);

    if let Some(link) = &link {
        // The reference leaves no record, but its redirection leads to an ifb link of this name.
        if record.is_some() || redirects_to(node, link, ifb.as_ref()) {
            node.warn_on_error(backstop::remove(node, call, record.as_ref(), link));
            rtnl.stop_shaping(link)?;
        }
    }
    ifb::remove_for_ingress(node, owner)?;
    if let Some(ifb) = ifb {
        node.note_change();
        rtnl.delete_link(&ifb)?;
    }
    if let Some(mut record) = record {
        record.shaped = false;
        record.save_or_remove(node)?;
    }
    Ok(())
}

fn redirects_to(node: &Node, link: &Link, ifb: Option<&Link>) -> bool {
    let (Ok(rtnl), Some(ifb)) = (node.rtnl(), ifb) else {
        return false;
    };
    matches!(rtnl.redirection(link), Ok(Some(index)) if index == ifb.index)
}

fn del(engine: Engine, call: &Call) -> Result<()> {
    let node = engine.node;
    let tag = Tag::of(&call.attachment()?);
    let _lock = tag.lock(node)?;
    let link = match tag.host_link(node)? {
        Some(ours) => Some(ours),
        None => foreign_host_link(node, call, &tag)?,
    };
    unshape(node, call, link)
}

/// The host link that another vendor's plugin made, found through `CNI_NETNS`.
fn foreign_host_link(node: &Node, call: &Call, tag: &Tag) -> Result<Option<Link>> {
    let recorded_nsid = Record::load(node, tag)?.and_then(|record| record.nsid);
    let link = Pod::host_link_of(node, call)?;
    // The path may lead to another pod by now.
    Ok(link.filter(|link| recorded_nsid.is_none() || link.peer_nsid == recorded_nsid))
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let node = engine.node;
    let limits = Limits::read(call)?;
    call.required_previous()?;
    if limits.is_empty() {
        return Ok(());
    }
    let link = host_link(node, &Pod::open(call)?)?;
    let rtnl = node.rtnl()?;
    if let Some(limit) = limits.ingress
        && !limit.is_kept_by(rtnl.bucket(&link)?)
        && !is_kept_by_ifb(node, limit, rtnl.outgoing_redirection(&link)?)?
    {
        return Err(wrong_limit("ingress", &link));
    }
    if let Some(limit) = limits.egress
        && !is_kept_by_ifb(node, limit, rtnl.redirection(&link)?)?
    {
        return Err(wrong_limit("egress", &link));
    }
    Ok(())
}

fn is_kept_by_ifb(node: &Node, limit: Limit, index: Option<u32>) -> Result<bool> {
    let rtnl = node.rtnl()?;
    let Some(ifb) = rtnl.link_at(index.unwrap_or(0))? else {
        return Ok(false);
    };
    Ok(ifb.up && limit.is_kept_by(rtnl.bucket(&ifb)?))
}

fn wrong_limit(direction: &str, link: &Link) -> Error {
    Error::mismatch(format!(
        "the {direction} limit on {} is missing, or has another rate or burst",
        link.name
    ))
}

fn status(_: Engine, call: &Call) -> Result<()> {
    Limits::read(call)?;
    Ok(())
}
