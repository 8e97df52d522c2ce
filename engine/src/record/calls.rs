//! What the plugins were called with. With this, a pod is compared and repaired with no list at hand.

use std::path::PathBuf;

use cleat_cni::{Call, Outcome, Version, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Every later call reads the record, so a config or a result of more bytes than this is left out.
const LARGEST: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    /// `CNI_ARGS`.
    pub args: String,
    /// `CNI_PATH`.
    pub path: Vec<PathBuf>,
    /// The config of each plugin of ours that has added to the record, in order.
    pub configs: Vec<Value>,
    /// The result of the interface plugin, if that is ours and its ADD has ended.
    result: Option<Value>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        *self == Calls::default()
    }

    /// Keeps the call's config, in place of an earlier one of the same plugin.
    pub fn note(&mut self, call: &Call) {
        self.args.clone_from(&call.env.args.0);
        self.path.clone_from(&call.env.path);
        self.path.retain(|directory| directory.to_str().is_some());
        let plugin = json::get(&call.config, "type");
        let configs = &mut self.configs;
        configs.retain(|config| json::get(config, "type") != plugin);
        configs.extend(if_small(without_repetitions(&call.config)));
    }

    pub fn note_result(&mut self, result: &Outcome) {
        self.result = result.to_json(Version::NEWEST).ok().and_then(if_small);
    }

    pub fn result(&self) -> Option<Outcome> {
        Outcome::from_json(self.result.as_ref()?).ok()
    }
}

/// Leaves out the result and the host ports, which the record has elsewhere.
fn without_repetitions(config: &Value) -> Value {
    let Some(keys) = config.as_object() else {
        return config.clone();
    };
    let mut kept = serde_json::Map::new();
    for (key, value) in keys {
        match key.to_ascii_lowercase().as_str() {
            "prevresult" | "portmappings" => {}
            "runtimeconfig" => _ = kept.insert(key.clone(), without_repetitions(value)),
            _ => _ = kept.insert(key.clone(), value.clone()),
        }
    }
    kept.into()
}

fn if_small(value: Value) -> Option<Value> {
    (value.to_string().len() <= LARGEST).then_some(value)
}
