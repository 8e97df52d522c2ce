//! A short digest of the config in effect, which is equal on nodes that are configured alike.

use cleat_ipam::digest;
use cleat_plugins::settings::Settings;
use serde_json::Value;

use crate::survey::Survey;

/// In lower case. Each node of a cluster has its own values for these.
const PER_NODE: [&str; 7] = [
    "subnet",
    "rangestart",
    "rangeend",
    "gateway",
    "gw",
    "address",
    "nodename",
];

/// It covers the lists, what flannel makes of subnet.env, and the node's settings.
pub fn fingerprint(survey: &Survey) -> String {
    let delegated = survey.in_effect().flat_map(|network| &network.stages);
    let delegated = delegated
        .filter(|stage| stage.caller.as_deref() == Some("flannel"))
        .map(|stage| &stage.call.config);
    let settings = Settings::file().ok().flatten();
    let configs = survey
        .in_effect()
        .map(|network| &network.config)
        .chain(delegated)
        .chain(&settings);
    digest::hex(
        &[&configs.map(canonical).collect::<Value>().to_string()],
        12,
    )
}

/// Without what makes no difference to the plugins: the order and case of keys, and nulls.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(object) => {
            let keys = object
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.to_lowercase(), value));
            keys.filter(|(key, _)| !PER_NODE.contains(&key.as_str()))
                .map(|(key, value)| (key, canonical(value)))
                .collect()
        }
        scalar => scalar.clone(),
    }
}
