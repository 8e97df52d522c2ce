//! A list, and what its plugins would make of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use cleat_cni::{Cidr, IoContext, Result};
use cleat_engine::attach::{uplink, veth};
use cleat_engine::plugin::Role;
use cleat_ipam::{HostLocal, Range, config};
use cleat_plugins::interface::bridge;
use serde_json::Value;

use super::cri::Cri;
use super::places::{Chooser, Places};
use super::stage::Stage;
use crate::runtime::List;

/// Where a network's list was found.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    File,
    /// It is on no disk, as under Nomad or Multus. The runtime's cache has it, or a pod's record.
    RunningPod,
}

pub struct Network {
    pub origin: Origin,
    /// The list's own file, or else the cache's entry or the record.
    pub file: PathBuf,
    /// When the file was last changed, in seconds since 1970.
    pub written: u64,
    pub config: Value,
    pub list: List,
    pub chooser: Chooser,
    pub plugin_path: Vec<PathBuf>,
    /// The list's plugins, each followed by those that it delegates to.
    pub stages: Vec<Stage>,
    /// Present if the suite's bridge or ptp makes the pod's link.
    pub veth_plugin: Option<VethPlugin>,
    /// Present if host-local's ranges are known before a call.
    pub ipam: Option<HostLocal>,
    /// The directory of host-local's leases.
    pub store: Option<PathBuf>,
}

/// How the suite's bridge or ptp connects a pod.
pub struct VethPlugin {
    /// `None` for ptp.
    pub bridge: Option<bridge::config::Keys>,
    /// The bridge, or its VLAN link.
    gateway_link: Option<String>,
    pub keys: veth::Keys,
    pub uplink_keys: uplink::Keys,
}

impl VethPlugin {
    fn of(stages: &[Stage]) -> Option<VethPlugin> {
        if let Some(stage) = Stage::find(stages, "bridge") {
            let bridge = bridge::config::Keys::read(&stage.call).ok()?;
            return Some(VethPlugin {
                gateway_link: Some(bridge.gateway_link()),
                bridge: Some(bridge),
                keys: stage.call.typed().unwrap_or_default(),
                uplink_keys: stage.call.typed().unwrap_or_default(),
            });
        }
        let stage = Stage::find(stages, "ptp")?;
        Some(VethPlugin {
            bridge: None,
            gateway_link: None,
            keys: stage.call.typed().unwrap_or_default(),
            uplink_keys: stage.call.typed().unwrap_or_default(),
        })
    }

    /// Whether the node is the pods' router.
    pub fn is_routed(&self) -> bool {
        self.bridge
            .as_ref()
            .is_none_or(|bridge| bridge.is_gateway())
    }
}

impl Network {
    pub(super) fn load(file: &Path, places: &Places, cri: &Cri) -> Result<Network> {
        let config = List::read(file)?;
        let list = List::of_file(file, &config)?;
        let chooser = Chooser::of(file, &config, &list);
        let plugin_path = places.plugin_path(file, chooser, cri);
        let mut network = Network::of(file, config, list, chooser, plugin_path);
        network.origin = Origin::File;
        network.written = modification_time(file)?;
        Ok(network)
    }

    /// A network that is known from a running pod.
    pub(super) fn of(
        file: &Path,
        config: Value,
        list: List,
        chooser: Chooser,
        plugin_path: Vec<PathBuf>,
    ) -> Network {
        let stages = Stage::all_of(file, &list, &plugin_path);
        let host_local = Stage::find(&stages, "host-local").map(|stage| &stage.call);
        Network {
            origin: Origin::RunningPod,
            file: file.into(),
            written: 0,
            veth_plugin: VethPlugin::of(&stages),
            ipam: host_local.and_then(|call| HostLocal::read_ahead(call).ok()?),
            store: host_local.and_then(|call| config::directory(call).ok()),
            config,
            list,
            chooser,
            plugin_path,
            stages,
        }
    }

    pub fn list_file(&self) -> Option<String> {
        (self.origin == Origin::File).then(|| self.file.display().to_string())
    }

    /// Where the operator changes the list, as a remedy names it.
    pub fn place(&self) -> String {
        match self.origin {
            Origin::File => self.file.display().to_string(),
            Origin::RunningPod => format!("the runtime's definition of {}", self.list.name),
        }
    }

    pub fn stage(&self, name: &str) -> Option<&Stage> {
        Stage::find(&self.stages, name)
    }

    /// The stage that runs `stage`, if the runtime does not.
    pub fn caller_of(&self, stage: &Stage) -> Option<&Stage> {
        let name = stage.caller.as_ref()?;
        self.stages.iter().find(|caller| caller.name == *name)
    }

    pub fn has_plugin(&self, name: &str) -> bool {
        self.stage(name).is_some()
    }

    /// Whether the list gives pods links that have no end on the node.
    pub fn makes_pod_links(&self) -> bool {
        let mut plugins = self.stages.iter().filter_map(|stage| stage.plugin);
        self.veth_plugin.is_none()
            && plugins.any(|plugin| matches!(plugin.role, Role::Interface(_)))
    }

    pub fn is_routed(&self) -> bool {
        self.veth_plugin.as_ref().is_some_and(VethPlugin::is_routed)
    }

    pub fn bridge(&self) -> Option<&bridge::config::Keys> {
        self.veth_plugin.as_ref()?.bridge.as_ref()
    }

    pub fn gateway_link(&self) -> Option<&str> {
        self.veth_plugin.as_ref()?.gateway_link.as_deref()
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.ipam.iter().flat_map(HostLocal::ranges)
    }

    /// The cluster's networks: the routes that pods get, other than the default.
    pub fn cluster(&self) -> Vec<Cidr> {
        let Some(ipam) = &self.ipam else {
            return Vec::new();
        };
        let destinations = ipam.routes.iter().map(|route| route.dst);
        destinations
            .filter(|network| network.prefix() > 0)
            .collect()
    }
}

/// In seconds since 1970.
fn modification_time(file: &Path) -> Result<u64> {
    let metadata = fs::metadata(file).on("read", file)?;
    let modified = metadata.modified().on("read", file)?;
    Ok(modified
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs())
}
