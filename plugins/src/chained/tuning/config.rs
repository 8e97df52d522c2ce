//! The settings that the tuning plugin makes: reading them from a config and from a pod, and
//! applying them.

use std::collections::BTreeMap;

use cleat_cni::{Call, Error, Errors, Mac, Result};
use cleat_engine::attach::mac::{self, Source};
use cleat_engine::node::Pod;
use cleat_net::rtnl::LinkChange;
use cleat_net::sysctl;
use serde::{Deserialize, Serialize};

use super::{host_end, sysctls};

/// A backup has this shape too. The reference's backups lack `sysctl`, and it ignores that in ours.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keys {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) sysctl: BTreeMap<String, String>,
    pub(super) mac: Option<Mac>,
    promisc: Option<bool>,
    pub(super) mtu: Option<u32>,
    allmulti: Option<bool>,
    #[serde(rename = "txQLen")]
    queue_length: Option<u32>,
}

impl Keys {
    /// The keys under `args.cni` win over the config's own.
    pub(super) fn read(call: &Call) -> Result<Keys> {
        let own: Keys = call.typed()?;
        let args: Keys = call.nested(&["args", "cni"])?.unwrap_or_default();
        let mac_sources = [Source::Args, Source::RuntimeConfig, Source::Environment];
        let mut sysctl = own.sysctl;
        sysctl.extend(args.sysctl);
        Ok(Keys {
            sysctl,
            mac: mac::requested(call, &mac_sources)?.or(own.mac),
            // As in the reference, false and 0 leave these two as they are.
            promisc: args.promisc.or(own.promisc).filter(|on| *on),
            mtu: args.mtu.or(own.mtu).filter(|mtu| *mtu != 0),
            allmulti: args.allmulti.or(own.allmulti),
            queue_length: args.queue_length.or(own.queue_length),
        })
    }

    pub(super) fn link_change(&self) -> LinkChange {
        LinkChange {
            mac: self.mac.map(|mac| mac.0),
            promiscuous: self.promisc,
            all_multicast: self.allmulti,
            mtu: self.mtu,
            queue_length: self.queue_length,
            ..LinkChange::default()
        }
    }

    fn changes_link(&self) -> bool {
        self.link_change() != LinkChange::default()
    }

    /// The values that the pod has now, of the settings that `self` names.
    pub(super) fn present_in(&self, pod: &Pod) -> Result<Keys> {
        let mut present = Keys::default();
        if self.changes_link() {
            let link = pod.interface()?;
            present.mac = self.mac.and(Some(Mac(link.mac)));
            present.promisc = self.promisc.and(Some(link.promiscuous));
            present.mtu = self.mtu.and(Some(link.mtu));
            present.allmulti = self.allmulti.and(Some(link.all_multicast));
            present.queue_length = self.queue_length.and(Some(link.queue_length));
        }
        for key in self.sysctl.keys() {
            let path = sysctls::path(key, &pod.ifname)?;
            // Some sysctls can only be written.
            if let Ok(value) = pod.namespace.enter(|| sysctl::read(&path))? {
                present.sysctl.insert(key.clone(), value);
            }
        }
        Ok(present)
    }

    /// Makes every setting that it can, and reports those that it cannot.
    pub(super) fn apply(&self, pod: &Pod) -> Result<()> {
        let mut errors = Errors::default();
        for (key, value) in &self.sysctl {
            let path = sysctls::path(key, &pod.ifname)?;
            let written = pod
                .namespace
                .enter(|| sysctl::write_where_possible(&path, value))?;
            errors.note(written.map_err(|error| {
                Error::config("sysctl", format!("{error}; correct or remove it"))
            }));
        }
        if self.changes_link()
            && let Some(link) = errors.note(pod.interface())
        {
            // The MTU goes by itself, so that a refusal can name its key.
            let mut change = self.link_change();
            if let Some(mtu) = change.mtu.take() {
                errors.note(host_end::set_mtu(&pod.rtnl, &link, mtu));
            }
            errors.note(pod.rtnl.change_link(&link, &change));
        }
        errors.finish()
    }
}
