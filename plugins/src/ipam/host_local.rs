//! `host-local`: addresses from ranges, leased in files on the node.
//!
//! These verbs serve other vendors' plugins. When an interface plugin of ours names host-local, the
//! engine runs the same allocation itself.

use cleat_cni::{Attachment, Call, Error, Outcome, Result, json};
use cleat_engine::Node;
use cleat_engine::attach::allocation::{Allocation, PodLink};
use cleat_engine::attach::readiness;
use cleat_engine::liveness::{Sighting, Unwitnessed, nsid};
use cleat_engine::node::Pod;
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::{Record, Tag};
use cleat_engine::recovery;
use cleat_engine::teardown::{self, Reason, Teardown, reclaim};
use cleat_ipam::leases::Store;
use cleat_ipam::witness::Witness;
use cleat_ipam::{HostLocal, config};
use cleat_net::Namespace;

pub static PLUGIN: Plugin = Plugin {
    name: "host-local",
    role: Role::LeaseStore,
    restored: false,
    keys: json::keys_of::<config::Keys>,
    health: Health::Nothing,
    add,
    del,
    check,
    gc,
    status: |engine, call| readiness::check_store(engine.node, call, None, Unwitnessed::Keep),
};

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let config = HostLocal::read(call)?;
    let owner = call.attachment()?;
    let allocation = Allocation {
        engine,
        config: &config,
        owner: &owner,
        witness: witness(engine.node, call)?,
        interface: PodLink::Foreign,
    };
    engine.node.warn_on_error(sweep(engine, &owner));
    allocation.run()
}

/// A dead record from an older copy of the state directory may bear a live pod's names.
fn sweep(engine: Engine, owner: &Attachment) -> Result<()> {
    if !Record::tags(engine.node)?.is_empty() {
        recovery::ensure(engine.node)?;
    }
    reclaim::sweep(engine, &Tag::of(owner))
}

/// Some callers use host-local as a plain allocator, and give no pod's namespace.
fn witness(node: &Node, call: &Call) -> Result<Witness> {
    match Namespace::open(call.netns()?) {
        Ok(Some(namespace)) if !namespace.is_own()? => {}
        _ => return Ok(Witness::NoPod),
    }
    match stamp_pod(node, call) {
        Ok(sighting) => sighting.witness(node),
        // The reference's host-local needs no rights over the pod, so the caller may have none.
        Err(_) => Ok(Witness::Pod {
            boot: node.boot()?.clone(),
            namespace: None,
        }),
    }
}

fn stamp_pod(node: &Node, call: &Call) -> Result<Sighting> {
    let pod = Pod::open(call)?;
    let nsid = nsid::assign(node, &pod.namespace)?;
    // The caller may be an interface plugin of another build of ours.
    let host_link = Tag::of(&call.attachment()?).host_link(node)?;
    Ok(Sighting {
        nsid,
        stamp: Some(nsid::stamp(&pod)?),
        has_host_link: host_link.is_some_and(|link| link.peer_nsid == Some(nsid)),
        has_pod_name: call.env.args.pod().is_some(),
    })
}

fn del(engine: Engine, call: &Call) -> Result<()> {
    let node = engine.node;
    let directory = config::directory(call)?;
    let owner = call.attachment()?;
    remove_what_chained_plugins_left(engine, &owner)?;
    let Some(mut store) = Store::open(&directory, node.boot()?)? else {
        return Ok(());
    };
    let leases = store.search_for(&owner)?;
    if !leases.is_empty() {
        node.note_change();
    }
    store.release_on_request(&owner, &leases)
}

/// Behind another vendor's plugin, this call may be the last of ours to hear of the pod. If that
/// vendor's installer has replaced portmap since the ADD, our host ports would be left behind.
fn remove_what_chained_plugins_left(engine: Engine, owner: &Attachment) -> Result<()> {
    let tag = Tag::of(owner);
    // If the lock is taken, its holder sees to this. That may be the plugin that has called us.
    if let Some(record) = Record::load(engine.node, &tag)?
        && record.device.is_none()
        && let Some(_lock) = tag.try_lock(engine.node)?
    {
        Teardown::new(engine, owner, Reason::Asked).all()?;
    }
    Ok(())
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    let config = HostLocal::read(call)?;
    let owner = call.attachment()?;
    let leases = match Store::open(&config.directory, engine.node.boot()?)? {
        Some(mut store) => store.search_for(&owner)?,
        None => Vec::new(),
    };
    let container = &owner.container;
    let directory = config.directory.display();

    let previous = call.previous()?.unwrap_or_default();
    for address in previous.addresses_of(&owner.ifname) {
        let ip = address.ip();
        let is_from_our_ranges = config.ranges().any(|range| range.contains(ip));
        if is_from_our_ranges && !leases.iter().any(|lease| lease.ip == ip) {
            let difference = format!("container {container} has no lease on {ip} in {directory}");
            return Err(Error::mismatch(difference));
        }
    }
    if leases.is_empty() {
        let difference = format!("container {container} has no lease in {directory}");
        return Err(Error::mismatch(difference));
    }
    Ok(())
}

fn gc(engine: Engine, call: &Call) -> Result<()> {
    let directory = config::directory(call)?;
    teardown::gc::remove_unlisted(engine, call, None, Some(&directory))?;
    Ok(())
}
