//! `tuning`: sets sysctls and interface settings inside a pod, and puts them back on DEL.

mod backup;
mod config;
mod host_end;
mod sysctls;

use cleat_cni::{Call, Error, Errors, Outcome, Result, json};
use cleat_engine::attach::chained;
use cleat_engine::attach::in_pod::rivals;
use cleat_engine::node::{Node, Pod};
use cleat_engine::plugin::{Engine, Health, Plugin, Role};
use cleat_engine::record::{Record, Tag};
use cleat_net::rtnl::Link;

use backup::Backup;
pub use config::Keys;

pub static PLUGIN: Plugin = Plugin {
    name: "tuning",
    role: Role::Other,
    restored: true,
    keys: || [json::keys_of::<Keys>(), vec!["dataDir"]].concat(),
    health: Health::Nothing,
    add,
    del,
    check,
    gc: chained::gc,
    status,
};

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let node = engine.node;
    let wanted = Keys::read(call)?;
    let mut outcome = call.required_previous()?;
    let file = backup::path(call)?;
    if wanted == Keys::default() {
        return Ok(outcome);
    }
    sysctls::check_allowed(&wanted.sysctl)?;
    let pod = Pod::open(call)?;
    let host_link = match wanted.mtu {
        Some(_) => pod.host_link(node)?,
        None => None,
    };
    let before = Backup {
        pod: wanted.present_in(&pod)?,
        host_mtu: host_link.as_ref().map(|link| link.mtu),
    };
    let (_lock, mut record) = chained::begin(engine, call, &outcome.addresses_of(&pod.ifname))?;

    // After a repeated ADD, the backup of the first is the one to restore.
    let is_repeated = record.files.contains(&file) && file.exists();
    let mut tuned = Ok(());
    if !is_repeated {
        tuned = backup::save(node, &mut record, &file, &before);
    }
    if let Err(error) = tuned.and_then(|()| tune(node, &pod, host_link.as_ref(), &wanted)) {
        // The first error is the one to report.
        let _ = put_back(node, &pod, &before);
        if !is_repeated {
            node.warn_on_error(backup::remove(node, &record.tag(), &file));
        }
        return Err(error);
    }

    if let Some(mac) = wanted.mac
        && let Some(interface) = outcome.pod_interface_mut(&pod.ifname)
    {
        interface.mac = Some(mac.to_string());
    }
    Ok(outcome)
}

fn tune(node: &Node, pod: &Pod, host_link: Option<&Link>, wanted: &Keys) -> Result<()> {
    if let Some(mac) = wanted.mac {
        rivals::take_mac(node, pod, mac)?;
    }
    wanted.apply(pod)?;
    if let Some(link) = host_link
        && let Some(mtu) = wanted.mtu
    {
        host_end::tune(node, link, mtu)?;
    }
    Ok(())
}

fn put_back(node: &Node, pod: &Pod, before: &Backup) -> Result<()> {
    let mut errors = Errors::default();
    errors.note(before.pod.apply(pod));
    errors.note(host_end::put_back(node, pod, before.host_mtu));
    errors.finish()
}

fn del(engine: Engine, call: &Call) -> Result<()> {
    let node = engine.node;
    let tag = Tag::of(&call.attachment()?);
    // With a bad `dataDir`, no ADD can have saved anything.
    let Ok(file) = backup::path(call) else {
        return Ok(());
    };
    let _lock = tag.lock(node)?;
    if let Some(before) = backup::read(&file)
        && let Some(pod) = Pod::if_present(call)?
        && is_the_recorded_pod(node, &tag, &pod)?
    {
        // A setting that cannot be put back must not keep the pod from being deleted.
        node.warn_on_error(put_back(node, &pod, &before));
    }
    backup::remove(node, &tag, &file)
}

/// `CNI_NETNS` may lead to another pod by now. Without a record, it has to be trusted.
fn is_the_recorded_pod(node: &Node, tag: &Tag, pod: &Pod) -> Result<bool> {
    match Record::load(node, tag)?.and_then(|record| record.nsid) {
        Some(nsid) => Ok(node.rtnl()?.nsid_of(&pod.namespace)? == Some(nsid)),
        None => Ok(true),
    }
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    call.required_previous()?;
    let wanted = Keys::read(call)?;
    let pod = Pod::open(call)?;
    let present = wanted.present_in(&pod)?;
    for (key, value) in &wanted.sysctl {
        // The kernel separates the numbers of one sysctl with tabs.
        if let Some(now) = present.sysctl.get(key)
            && !now.split_whitespace().eq(value.split_whitespace())
        {
            let difference = format!("the pod's sysctl {key} is no longer {value:?}");
            return Err(Error::mismatch(difference));
        }
    }
    if wanted.link_change() != present.link_change() {
        return Err(Error::mismatch(
            "the mac, mtu, promisc, allmulti or txQLen of the pod's interface differs from the \
             config",
        ));
    }
    // The reference and earlier releases leave the host link alone, and their backups say so.
    if let Some(mtu) = wanted.mtu
        && let Some(before) = backup::read(&backup::path(call)?)
        && before.host_mtu.is_some()
    {
        host_end::check(engine.node, &pod, mtu)?;
    }
    Ok(())
}

fn status(_: Engine, call: &Call) -> Result<()> {
    Keys::read(call)?;
    Ok(())
}
