//! The plugins that an ADD runs, delegates included.

use std::path::PathBuf;

use cleat_cni::{Args, Call, Environment, Verb, json};
use cleat_plugins::interface::flannel;
use serde_json::Value;

use crate::runtime::List;

/// One plugin's part in an ADD.
pub struct Stage {
    /// Where the list names it, such as `plugins[0].ipam`.
    pub key: String,
    pub name: String,
    /// The plugin that runs it, if the runtime does not.
    pub caller: Option<String>,
    pub call: Call,
}

impl Stage {
    /// The list's plugins, each followed by those that it delegates to.
    pub(super) fn all_of(list: &List, plugin_path: &[PathBuf]) -> Vec<Stage> {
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
                config: list.config_for(plugin, &Value::Null, None),
            };
            let stage = Stage::new(format!("plugins[{index}]"), None, call);
            stages.extend(stage.with_delegates());
        }
        stages
    }

    /// The first of the stages that runs the plugin called `name`.
    pub(super) fn find<'a>(stages: &'a [Stage], name: &str) -> Option<&'a Stage> {
        stages.iter().find(|stage| stage.name == name)
    }

    pub fn has_capability(&self, name: &str) -> bool {
        self.call.nested(&["capabilities", name]) == Ok(Some(true))
    }

    fn new(key: String, caller: Option<String>, call: Call) -> Stage {
        let name = json::get(&call.config, "type").and_then(Value::as_str);
        Stage {
            key,
            name: name.unwrap_or_default().into(),
            caller,
            call,
        }
    }

    fn with_delegates(self) -> Vec<Stage> {
        let mut stages = Vec::new();
        if self.name == flannel::PLUGIN.name && self.caller.is_none() {
            stages.extend(self.flannel_delegate().with_delegates());
        } else if let Some(ipam) = self.ipam() {
            stages.push(ipam);
        }
        stages.insert(0, self);
        stages
    }

    fn flannel_delegate(&self) -> Stage {
        let call = Call {
            config: flannel::best_known_config(&self.call),
            ..self.call.clone()
        };
        Stage::new(
            format!("{}.delegate", self.key),
            Some(self.name.clone()),
            call,
        )
    }

    fn ipam(&self) -> Option<Stage> {
        let Ok(Some(name)) = self.call.nested(&["ipam", "type"]) else {
            return None;
        };
        Some(Stage {
            key: format!("{}.ipam", self.key),
            name,
            caller: Some(self.name.clone()),
            call: self.call.clone(),
        })
    }
}
