//! A list, and what its plugins would make of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use cleat_cni::{Args, Call, Cidr, Environment, IoContext, Result, Verb, json};
use cleat_ipam::{HostLocal, Range, config};
use cleat_plugins::{bridge, flannel, wire};
use serde_json::Value;

use super::{Chooser, Places};
use crate::runtime::List;

pub struct Network {
    pub file: PathBuf,
    /// Seconds since 1970.
    pub written: u64,
    pub config: Value,
    pub list: List,
    pub chooser: Chooser,
    pub plugin_path: Vec<PathBuf>,
    /// The list's plugins, each followed by those that it delegates to.
    pub stages: Vec<Stage>,
    /// Present if the suite's bridge or ptp makes the pod's link.
    pub wiring: Option<Wiring>,
    /// Present if host-local's ranges are known before a call.
    pub ipam: Option<HostLocal>,
    pub store: Option<PathBuf>,
}

/// One plugin's part in an ADD.
pub struct Stage {
    /// Where the list names it, such as `plugins[0].ipam`.
    pub key: String,
    pub name: String,
    /// The plugin that runs it, if the runtime does not.
    pub caller: Option<String>,
    pub call: Call,
}

pub struct Wiring {
    /// `None` for ptp.
    pub bridge: Option<bridge::config::Keys>,
    pub keys: wire::Keys,
}

impl Wiring {
    /// Whether the node is the pods' router.
    pub fn is_routed(&self) -> bool {
        self.bridge
            .as_ref()
            .is_none_or(|bridge| bridge.is_gateway())
    }

    pub fn gateway_link(&self) -> Option<String> {
        self.bridge.as_ref().map(|bridge| bridge.gateway_link())
    }
}

impl Stage {
    fn new(key: String, caller: Option<&str>, call: Call) -> Stage {
        let name = json::get(&call.config, "type")
            .and_then(Value::as_str)
            .unwrap_or_default()
            .into();
        Stage {
            key,
            name,
            caller: caller.map(Into::into),
            call,
        }
    }

    fn with_delegates(self) -> Vec<Stage> {
        let (key, name, call) = (&self.key, &*self.name, self.call.clone());
        let delegates = if name == flannel::PLUGIN.name && self.caller.is_none() {
            let call = Call {
                config: flannel::best_known_config(&call),
                ..call
            };
            Stage::new(format!("{key}.delegate"), Some(name), call).with_delegates()
        } else {
            let ipam = call.nested(&["ipam", "type"]).ok().flatten();
            let stage = |ipam| Stage {
                key: format!("{key}.ipam"),
                name: ipam,
                caller: Some(name.into()),
                call,
            };
            ipam.map(stage).into_iter().collect()
        };
        [self].into_iter().chain(delegates).collect()
    }

    pub fn has_capability(&self, name: &str) -> bool {
        self.call.nested(&["capabilities", name]) == Ok(Some(true))
    }
}

impl Network {
    pub fn load(file: &Path, places: &Places) -> Result<Network> {
        let config = List::read(file)?;
        let list = List::from_json(&config)?;
        let chooser = Chooser::of(file, &config, &list);
        let plugin_path = places.plugin_path(file, chooser);
        let env = Environment {
            verb: Verb::Status,
            interface: None,
            netns: None,
            args: Args::default(),
            path: plugin_path.clone(),
            netns_override: false,
        };
        let stages = list.plugins.iter().enumerate().flat_map(|(index, plugin)| {
            let config = list.config_for(plugin, &Value::Null, None);
            let call = Call {
                env: env.clone(),
                version: list.version,
                network: list.name.clone(),
                config,
            };
            Stage::new(format!("plugins[{index}]"), None, call).with_delegates()
        });
        let stages: Vec<Stage> = stages.collect();
        let named = |name: &str| {
            stages
                .iter()
                .find(|stage| stage.name == name)
                .map(|stage| &stage.call)
        };
        let wiring = match (named("bridge"), named("ptp")) {
            (Some(call), _) => bridge::config::Keys::read(call)
                .ok()
                .map(|keys| (Some(keys), call)),
            (None, ptp) => ptp.map(|call| (None, call)),
        };
        let written = fs::metadata(file)
            .and_then(|file| file.modified())
            .on("read", file)?;
        Ok(Network {
            file: file.into(),
            written: written
                .duration_since(UNIX_EPOCH)
                .map_or(0, |time| time.as_secs()),
            wiring: wiring.map(|(bridge, call)| Wiring {
                bridge,
                keys: call.typed().unwrap_or_default(),
            }),
            ipam: named("host-local").and_then(|call| HostLocal::read_ahead(call).ok()?),
            store: named("host-local").and_then(|call| config::directory(call).ok()),
            config,
            list,
            chooser,
            plugin_path,
            stages,
        })
    }

    pub fn stage(&self, name: &str) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.name == name)
    }

    pub fn has_plugin(&self, name: &str) -> bool {
        self.stage(name).is_some()
    }

    pub fn is_routed(&self) -> bool {
        self.wiring.as_ref().is_some_and(Wiring::is_routed)
    }

    pub fn bridge(&self) -> Option<&bridge::config::Keys> {
        self.wiring.as_ref()?.bridge.as_ref()
    }

    pub fn gateway_link(&self) -> Option<String> {
        self.wiring.as_ref()?.gateway_link()
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.ipam.iter().flat_map(HostLocal::ranges)
    }

    /// The cluster's networks: the routes that pods get, other than the default.
    pub fn cluster(&self) -> Vec<Cidr> {
        let routes = self.ipam.iter().flat_map(|ipam| &ipam.routes);
        routes
            .map(|route| route.dst)
            .filter(|network| network.prefix() > 0)
            .collect()
    }
}
