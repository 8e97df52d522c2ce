//! A short digest of the config in effect, which is equal on nodes that are configured alike.

use cleat_engine::node::Settings;
use cleat_ipam::digest;
use serde_json::{Map, Value};

use crate::survey::Survey;

const HEX_DIGITS: usize = 12;

/// The keys for which each node of a cluster has its own values, in lower case.
const PER_NODE_KEYS: [&str; 7] = [
    "subnet",
    "rangestart",
    "rangeend",
    "gateway",
    "gw",
    "address",
    "nodename",
];

/// The digest of the lists, of what flannel makes of subnet.env, and of the node's settings.
pub fn fingerprint(survey: &Survey) -> String {
    let mut configs = Vec::new();
    for network in survey.lists_in_effect() {
        configs.push(canonical(&network.config));
        for (_, plugin) in network.list.plugins_in_files() {
            configs.push(canonical(&plugin.clone().into()));
        }
    }
    for network in survey.lists_in_effect() {
        for stage in &network.stages {
            let caller = network.caller_of(stage);
            if caller.is_some_and(|caller| caller.plugin_name() == "flannel") {
                configs.push(canonical(&stage.call.config));
            }
        }
    }
    if let Ok(Some(settings)) = Settings::file() {
        configs.push(canonical(&settings));
    }
    let text = Value::Array(configs).to_string();
    digest::hex(&[&text], HEX_DIGITS)
}

/// Removes the per-node keys, and what makes no difference to the plugins: the order and case of
/// keys, and nulls.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(object) => {
            let mut kept = Map::new();
            for (key, value) in object {
                let key = key.to_lowercase();
                if !value.is_null() && !PER_NODE_KEYS.contains(&key.as_str()) {
                    kept.insert(key, canonical(value));
                }
            }
            Value::Object(kept)
        }
        scalar => scalar.clone(),
    }
}
