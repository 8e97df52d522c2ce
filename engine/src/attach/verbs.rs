//! DEL, GC, STATUS and CHECK of every interface plugin.

use cleat_cni::{Attachment, Call, Code, Errors, Result, Verb};
use serde_json::json;

use super::ipam::Ipam;
use super::readiness;
use crate::claims::Segment;
use crate::driver::{Driver, Expected};
use crate::health;
use crate::liveness::Unwitnessed;
use crate::node::Pod;
use crate::plan::Plan;
use crate::plugin::{Delegate, Engine};
use crate::record::{Device, Record, Tag};
use crate::recovery;
use crate::teardown::{self, Reason, Teardown};

/// `device` is what the config would make, for when there is no record. DEL reads as little of the
/// config as it can, so that a bad key cannot keep a pod.
pub fn del(engine: Engine, call: &Call, device: &Device) -> Result<()> {
    let owner = call.attachment()?;
    let mut errors = Errors::default();
    let store = Ipam::store_of(engine, call);
    // If the IPAM's program is missing, DEL fails, but removes all else first.
    let delegate = errors.note(Ipam::delegate_of(engine, call)).flatten();

    let node = engine.node;
    let tag = Tag::of(&owner);
    node.warn_on_error(recovery::ensure_before_removing(node, &tag));
    let _lock = tag.lock(node)?;
    let teardown = Teardown {
        engine,
        owner: &owner,
        reason: Reason::Asked,
        call: Some(call),
        device: Some(device),
        store: store.as_deref(),
        ipam: delegate.as_ref(),
    };
    errors.note(teardown.all());
    errors.finish()
}

/// Removes the attachments that the runtime does not list, and passes the GC on to the IPAM.
pub fn gc(engine: Engine, call: &Call, device: &Device) -> Result<()> {
    let store = Ipam::store_of(engine, call);
    let mut errors = Errors::default();
    let removed = teardown::gc::remove_unlisted(engine, call, Some(device), store.as_deref());
    let spared = errors.note(removed);
    if let Some(Some(delegate)) = errors.note(Ipam::delegate_of(engine, call))
        && let Some(call) = gc_for_ipam(call, spared)
    {
        errors.note(delegate.run(engine, &call, Verb::Gc));
    }
    errors.finish()
}

/// The IPAM must keep the addresses of the pods that an empty list has spared. `spared` is `None`
/// after an error, and then an empty list is not passed on.
fn gc_for_ipam(call: &Call, spared: Option<Vec<Attachment>>) -> Option<Call> {
    let mut call = call.clone();
    let valid = call.valid_attachments().ok()?;
    if valid.is_none_or(|valid| !valid.is_empty()) {
        return Some(call);
    }
    let mut list = Vec::new();
    for owner in spared? {
        list.push(json!({"containerID": owner.container, "ifname": owner.ifname}));
    }
    if !list.is_empty() {
        for key in ["cni.dev/valid-attachments", "cni.dev/attachments"] {
            let config = call.config.as_object_mut()?;
            config.insert(key.into(), list.clone().into());
        }
    }
    Some(call)
}

/// Asks whether the IPAM is ready. `segment` is where an ADD would claim its addresses, if the
/// device has a host link.
pub fn status(engine: Engine, call: &Call, segment: Option<Segment>) -> Result<()> {
    Ipam::check_type(engine, call)?;
    let delegate = Ipam::delegate_of(engine, call);
    if let Some(delegate) = delegate.map_err(|error| error.with_code(Code::NOT_READY))? {
        delegate.run(engine, call, Verb::Status)?;
    } else if Ipam::store_of(engine, call).is_some() {
        let unwitnessed = match segment {
            Some(_) => Unwitnessed::JudgeByCensus,
            None => Unwitnessed::JudgeByWholeCensus,
        };
        readiness::check_store(engine.node, call, segment, unwitnessed)?;
    }
    Ok(())
}

/// Compares the pod's interface, the device, the IPAM's books and the rules with `prevResult`.
pub fn check(engine: Engine, call: &Call, driver: &dyn Driver, plan: &Plan) -> Result<()> {
    let node = engine.node;
    Ipam::check_type(engine, call)?;
    let result = call.required_previous()?;
    let pod = Pod::open(call)?;
    let record = Record::load(node, &Tag::of(&call.attachment()?))?;
    let host_link = pod.host_link(node)?;
    let expected = Expected {
        node,
        pod: &pod,
        interface: &pod.interface()?,
        host_link: host_link.as_ref(),
        result: &result,
        record: record.as_ref(),
    };
    health::fail_on_any(health::differences(&expected, driver, plan)?)?;
    check_ipam(engine, call)?;
    let wanted = health::wanted_rules(call, plan, &expected)?;
    health::fail_on_any(health::missing_rules(node, &wanted)?)
}

/// Passes the CHECK on to the IPAM, if there is one.
pub fn check_ipam(engine: Engine, call: &Call) -> Result<()> {
    if let Some(name) = Ipam::name(call)? {
        let ipam = Delegate::find(engine, "ipam.type", &name, &call.env.path)?;
        ipam.run(engine, call, Verb::Check)?;
    }
    Ok(())
}
