//! The plugins that an ADD runs, delegates included.

use std::path::{Path, PathBuf};

use cleat_cni::{Args, Call, Environment, Verb, json};
use cleat_engine::plugin::{self, Plugin};
use cleat_plugins::TABLE;
use cleat_plugins::interface::flannel;
use serde_json::Value;

use crate::runtime::List;

/// The key of a plugin that has a file to itself.
const WHOLE_FILE: &str = "the config";

/// One plugin's part in an ADD.
pub struct Stage {
    /// The file that has its config: the list's, or one in the network's own directory.
    pub file: PathBuf,
    /// Where that file names it, such as `plugins[0].ipam`.
    pub key: String,
    /// Its `type`, which is the name of the plugin's file.
    pub name: String,
    /// The plugin of the suite that this is, whoever built its file and whatever that is called.
    pub plugin: Option<&'static Plugin>,
    /// The `type` of the plugin that runs it, if the runtime does not.
    pub caller: Option<String>,
    pub call: Call,
}

impl Stage {
    /// The list's plugins, each followed by those that it delegates to.
    pub(super) fn all_of(file: &Path, list: &List, plugin_path: &[PathBuf]) -> Vec<Stage> {
        Stage::with_arguments(file, list, plugin_path, &Value::Null)
    }

    /// The same, with the capability arguments of one pod.
    pub(super) fn with_arguments(
        file: &Path,
        list: &List,
        plugin_path: &[PathBuf],
        capability_args: &Value,
    ) -> Vec<Stage> {
        let env = Environment {
            verb: Verb::Status,
            interface: None,
            netns: None,
            args: Args::default(),
            path: plugin_path.into(),
            netns_override: false,
        };
        let mut stages = Vec::new();
        for (index, plugin) in list.plugins.iter().enumerate() {
            let call = Call {
                env: env.clone(),
                version: list.version,
                network: list.name.clone(),
                config: list.config_for(plugin, capability_args, None),
            };
            let stage = match index.checked_sub(list.inlined_count()) {
                None => Stage::new(file, format!("plugins[{index}]"), type_of(&call), call),
                Some(index) => {
                    let own_file = &list.plugin_files[index];
                    Stage::new(own_file, WHOLE_FILE.into(), type_of(&call), call)
                }
            };
            stages.extend(stage.with_delegates());
        }
        stages
    }

    /// The first of the stages that runs the plugin called `name`.
    pub(super) fn find<'a>(stages: &'a [Stage], name: &str) -> Option<&'a Stage> {
        stages.iter().find(|stage| stage.plugin_name() == name)
    }

    /// The plugin's usual name, which is `bridge` for a `buildkit-cni-bridge`.
    pub fn plugin_name(&self) -> &str {
        self.plugin.map_or(&self.name, |plugin| plugin.name)
    }

    pub fn has_capability(&self, name: &str) -> bool {
        self.call.nested(&["capabilities", name]) == Ok(Some(true))
    }

    fn new(file: &Path, key: String, name: String, call: Call) -> Stage {
        Stage {
            file: file.into(),
            key,
            plugin: plugin::identify(TABLE, &name, &call.env.path),
            name,
            caller: None,
            call,
        }
    }

    /// The stage of the plugin `name`, whose config lies under this one's `key`.
    fn delegate(&self, key: &str, name: String, call: Call) -> Stage {
        let key = match self.key.as_str() {
            WHOLE_FILE => key.into(),
            outer => format!("{outer}.{key}"),
        };
        Stage {
            caller: Some(self.name.clone()),
            ..Stage::new(&self.file, key, name, call)
        }
    }

    fn with_delegates(self) -> Vec<Stage> {
        let mut stages = Vec::new();
        if self.plugin_name() == flannel::PLUGIN.name && self.caller.is_none() {
            stages.extend(self.flannel_delegate().with_delegates());
        } else if let Ok(Some(name)) = self.call.nested(&["ipam", "type"]) {
            stages.push(self.delegate("ipam", name, self.call.clone()));
        }
        stages.insert(0, self);
        stages
    }

    fn flannel_delegate(&self) -> Stage {
        let call = Call {
            config: flannel::best_known_config(&self.call),
            ..self.call.clone()
        };
        self.delegate("delegate", type_of(&call), call)
    }
}

fn type_of(call: &Call) -> String {
    let name = json::get(&call.config, "type").and_then(Value::as_str);
    name.unwrap_or_default().into()
}
