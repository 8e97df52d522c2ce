//! `tuning`: sets sysctls and interface settings inside a pod, and puts them back on DEL.

mod sysctls;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cleat_cni::{Attachment, Call, Error, Errors, IoContext, Mac, Outcome, Result, json, text};
use cleat_ipam::store;
use cleat_net::rtnl::{Link, LinkChange};
use cleat_net::sysctl;
use serde::{Deserialize, Serialize};

use crate::attachment::{Record, Tag, chained};
use crate::pod::Pod;
use crate::{Node, Plugin};

pub static PLUGIN: Plugin = Plugin {
    name: "tuning",
    restored: true,
    keys: || [json::keys_of::<Keys>(), vec!["dataDir"]].concat(),
    add,
    del,
    check,
    gc: chained::gc,
    status: |_, call| Keys::read(call).map(drop),
};

/// The settings to make. The backup has the same shape; the reference's lacks `sysctl` and ignores ours.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keys {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    sysctl: BTreeMap<String, String>,
    mac: Option<Mac>,
    promisc: Option<bool>,
    mtu: Option<u32>,
    allmulti: Option<bool>,
    #[serde(rename = "txQLen")]
    queue_length: Option<u32>,
}

impl Keys {
    /// `args.cni` wins over `runtimeConfig`, that over `CNI_ARGS`, and that over the config's own keys.
    fn read(call: &Call) -> Result<Keys> {
        let (mut own, args): (Keys, Keys) = (
            call.typed()?,
            call.nested(&["args", "cni"])?.unwrap_or_default(),
        );
        own.sysctl.extend(args.sysctl);
        Ok(Keys {
            mac: args
                .mac
                .or(call.nested(&["runtimeConfig", "mac"])?)
                .or(call.env.args.list("MAC")?.pop())
                .or(own.mac),
            promisc: args.promisc.or(own.promisc).filter(|on| *on),
            mtu: args.mtu.or(own.mtu).filter(|mtu| *mtu != 0),
            allmulti: args.allmulti.or(own.allmulti),
            queue_length: args.queue_length.or(own.queue_length),
            sysctl: own.sysctl,
        })
    }

    fn link_change(&self) -> LinkChange {
        let Keys {
            promisc: promiscuous,
            mtu,
            allmulti: all_multicast,
            queue_length,
            ..
        } = *self;
        LinkChange {
            mac: self.mac.map(|mac| mac.0),
            promiscuous,
            all_multicast,
            mtu,
            queue_length,
            ..LinkChange::default()
        }
    }

    /// The present values of the settings that `self` names.
    fn present(&self, pod: &Pod) -> Result<Keys> {
        let link: Link = if self.link_change() == LinkChange::default() {
            Link::default()
        } else {
            pod.interface()?
        };
        let mut sysctl = BTreeMap::new();
        for key in self.sysctl.keys() {
            let path = sysctls::path(key, &pod.ifname)?;
            // Some can only be written.
            sysctl.extend(
                pod.namespace
                    .enter(|| sysctl::read(&path))?
                    .ok()
                    .map(|value| (key.clone(), value)),
            );
        }
        Ok(Keys {
            sysctl,
            mac: self.mac.map(|_| Mac(link.mac)),
            promisc: self.promisc.map(|_| link.promiscuous),
            mtu: self.mtu.map(|_| link.mtu),
            allmulti: self.allmulti.map(|_| link.all_multicast),
            queue_length: self.queue_length.map(|_| link.queue_length),
        })
    }

    /// Makes every setting that it can, and reports those that it cannot.
    fn apply(&self, pod: &Pod) -> Result<()> {
        let mut errors = Errors::default();
        for (key, value) in &self.sysctl {
            let path = sysctls::path(key, &pod.ifname)?;
            let written = pod.namespace.enter(|| sysctl::write(&path, value))?;
            errors.note(written.map_err(|error| {
                Error::config("sysctl", format!("{error}; correct or remove it"))
            }));
        }
        if self.link_change() != LinkChange::default() {
            errors.note(
                pod.interface()
                    .and_then(|link| Ok(pod.rtnl.change_link(&link, &self.link_change())?)),
            );
        }
        errors.finish()
    }
}

/// Whether this plugin has changed the attachment's settings on purpose.
pub fn has_tuned(record: &Record) -> bool {
    record
        .files
        .iter()
        .any(|file| file.ends_with(backup_name(&record.owner)))
}

fn backup_name(owner: &Attachment) -> String {
    format!("{}_{}.json", owner.container, owner.ifname)
}

fn backup_path(call: &Call) -> Result<PathBuf> {
    let (directory, owner) = (
        call.nested(&["dataDir"])?
            .unwrap_or(PathBuf::from("/run/cni/tuning")),
        call.attachment()?,
    );
    Ok(std::path::absolute(directory.join(backup_name(&owner)))?)
}

fn add(node: &Node, call: &Call) -> Result<Outcome> {
    let (keys, mut outcome, backup) = (
        Keys::read(call)?,
        call.required_previous()?,
        backup_path(call)?,
    );
    if keys == Keys::default() {
        return Ok(outcome);
    }
    sysctls::check_allowed(keys.sysctl.keys())?;
    let pod = Pod::open(call)?;
    let before = keys.present(&pod)?;
    let (_lock, mut record) = chained::begin(node, call, &outcome.addresses_of(&pod.ifname))?;
    // After a repeated ADD, the first backup is the one to restore.
    let first = !(record.files.contains(&backup) && backup.exists());
    if first {
        record.files.push(backup.clone());
    }
    let saved = if first {
        record.save(node).and_then(|()| save(&backup, &before))
    } else {
        Ok(())
    };
    if let Err(error) = saved.and_then(|()| keys.apply(&pod)) {
        let _ = before.apply(&pod);
        node.in_passing(if first {
            forget(node, &record.tag(), &backup)
        } else {
            Ok(())
        });
        return Err(error);
    }
    for interface in outcome
        .interfaces
        .iter_mut()
        .filter(|interface| interface.name == *pod.ifname && interface.sandbox.is_some())
    {
        interface.mac = keys.mac.map(|mac| mac.to_string()).or(interface.mac.take());
    }
    Ok(outcome)
}

fn save(backup: &Path, before: &Keys) -> Result<()> {
    let directory = backup.parent().unwrap_or(backup);
    fs::create_dir_all(directory).on("create", directory)?;
    serde_json::to_vec(before)
        .map_err(Into::into)
        .and_then(|contents| fs::write(backup, contents))
        .on("write", backup)
}

fn forget(node: &Node, tag: &Tag, backup: &Path) -> Result<()> {
    store::remove(backup)?;
    let Some(mut record) =
        Record::load(node, tag)?.filter(|record| record.files.iter().any(|file| file == backup))
    else {
        return Ok(());
    };
    record.files.retain(|file| file != backup);
    record.settle(node)
}

fn del(node: &Node, call: &Call) -> Result<()> {
    let (Ok(backup), tag) = (backup_path(call), Tag::of(&call.attachment()?)) else {
        return Ok(());
    };
    let _lock = node.lock_attachment(&tag)?;
    let saved = text::read_file(&backup)
        .ok()
        .flatten()
        .and_then(|contents| json::typed::<Keys>(&json::parse(&contents).ok()?).ok());
    if let Some((before, pod)) = saved
        .map(|before| Ok::<_, Error>(Pod::if_present(call)?.map(|pod| (before, pod))))
        .transpose()?
        .flatten()
    {
        // The path may lead to another pod by now. A setting that cannot be put back must not keep this one.
        let recorded = Record::load(node, &tag)?.and_then(|record| record.nsid);
        if recorded.is_none() || node.rtnl()?.nsid_of(&pod.namespace)? == recorded {
            node.in_passing(before.apply(&pod));
        }
    }
    forget(node, &tag, &backup)
}

fn check(_: &Node, call: &Call) -> Result<()> {
    call.required_previous()?;
    let wanted = Keys::read(call)?;
    let found = wanted.present(&Pod::open(call)?)?;
    // The kernel separates a sysctl's numbers with tabs.
    let same = |key: &String, value: &String| {
        found
            .sysctl
            .get(key)
            .is_none_or(|now| now.split_whitespace().eq(value.split_whitespace()))
    };
    if let Some((key, value)) = wanted.sysctl.iter().find(|(key, value)| !same(key, value)) {
        return Err(Error::mismatch(format!(
            "the pod's sysctl {key} is no longer {value:?}"
        )));
    }
    if wanted.link_change() != found.link_change() {
        return Err(Error::mismatch(
            "the mac, mtu, promisc, allmulti or txQLen of the pod's interface differs from the config",
        ));
    }
    Ok(())
}
