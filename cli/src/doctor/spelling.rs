//! Keys that no plugin reads, and that are close to one that a plugin does.

use std::path::Path;

use cleat_cni::{Dns, Result, Route, json, text};
use cleat_engine::node::{Settings, settings};
use cleat_ipam::RangeConfig;
use serde_json::Value;

use super::finding::{Finding, Findings};
use super::typo;
use crate::survey::{Network, Stage, Survey};

const LIST_KEYS: [&str; 7] = [
    "name",
    "cniVersion",
    "cniVersions",
    "plugins",
    "disableCheck",
    "disableGC",
    "loadOnlyInlinedPlugins",
];
/// The keys that any plugin's config may have.
const PLUGIN_KEYS: [&str; 9] = [
    "type",
    "name",
    "cniVersion",
    "capabilities",
    "runtimeConfig",
    "args",
    "ipam",
    "dns",
    settings::CONFIG_KEY,
];
const CAPABILITIES: [&str; 7] = [
    "portMappings",
    "bandwidth",
    "ipRanges",
    "ips",
    "mac",
    "dns",
    "aliases",
];
/// The keys that hold another plugin's config, each with the plugin to assume if it has no type.
const DELEGATES: [(&str, &str); 2] = [("ipam", "host-local"), ("delegate", "bridge")];

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.lists_in_effect() {
        let mut checker = SpellChecker {
            file: &network.file,
            stages: &network.stages,
            findings,
        };
        checker.check_list(network);
        for (file, plugin) in network.list.plugins_in_files() {
            checker.file = file;
            checker.check_plugin("", &plugin.clone().into(), None);
        }
    }
    if let Ok(Some(node_settings)) = Settings::file() {
        let mut checker = SpellChecker {
            file: Path::new(settings::FILE),
            stages: &[],
            findings,
        };
        checker.check_keys("", &node_settings, &json::keys_of::<settings::Keys>());
    }
    Ok(())
}

/// Checks one file. A `prefix` is the path to an object's keys, such as `plugins[0].ipam.`.
struct SpellChecker<'a, 'survey> {
    file: &'a Path,
    /// They say which plugin a renamed file is.
    stages: &'a [Stage],
    findings: &'a mut Findings<'survey>,
}

impl SpellChecker<'_, '_> {
    fn check_list(&mut self, network: &Network) {
        let list = &network.config;
        let plugins = json::get(list, "plugins");
        if plugins.is_none() && network.list.plugin_files.is_empty() {
            // A .conf file is the config of one plugin.
            self.check_plugin("", list, None);
            return;
        }
        self.check_keys("", list, &LIST_KEYS);
        let Some(plugins) = plugins else {
            return;
        };
        for (prefix, plugin) in items(plugins, "plugins") {
            self.check_plugin(&prefix, plugin, None);
        }
    }

    /// Another vendor's keys are not known, so only the suite's plugins are checked.
    fn check_plugin(&mut self, prefix: &str, config: &Value, default_type: Option<&str>) {
        let given_type = json::get(config, "type").and_then(Value::as_str);
        let name = given_type.or(default_type).unwrap_or_default();
        let stage = self.stages.iter().find(|stage| stage.name == name);
        let Some(plugin) = cleat_plugins::find(stage.map_or(name, Stage::plugin_name)) else {
            return;
        };
        let mut known = PLUGIN_KEYS.to_vec();
        known.extend((plugin.keys)());
        self.check_keys(prefix, config, &known);

        let nested_objects = [
            ("capabilities", CAPABILITIES.to_vec()),
            ("dns", json::keys_of::<Dns>()),
            ("ranges", json::keys_of::<RangeConfig>()),
            ("routes", json::keys_of::<Route>()),
            (settings::CONFIG_KEY, json::keys_of::<settings::Keys>()),
        ];
        for (key, known) in nested_objects {
            let Some(value) = json::get(config, key) else {
                continue;
            };
            for (item_prefix, item) in items(value, &format!("{prefix}{key}")) {
                self.check_keys(&item_prefix, item, &known);
            }
        }
        for (key, default_type) in DELEGATES {
            if let Some(delegate) = json::get(config, key) {
                self.check_plugin(&format!("{prefix}{key}."), delegate, Some(default_type));
            }
        }
    }

    /// Reports each unknown key that is close to a known key which the object lacks.
    fn check_keys(&mut self, prefix: &str, value: &Value, known: &[&str]) {
        let Some(object) = value.as_object() else {
            return;
        };
        let mut absent = known.to_vec();
        absent.retain(|key| json::get(value, key).is_none());
        for key in object.keys() {
            if known.iter().any(|known| known.eq_ignore_ascii_case(key)) {
                continue;
            }
            let Some(meant) = typo::meant(key, absent.iter().copied()) else {
                continue;
            };
            let key = text::quoted(key);
            let file = self.file.display();
            self.findings.push(Finding {
                check: "misspelt-key",
                what: format!("The key {key} is ignored; did you mean \"{meant}\"?"),
                evidence: format!("{file} has {key} and no {prefix}{meant}"),
                affected: format!("new pods, which get the default for {meant}"),
                remedy: format!("rename {key} to \"{meant}\" in {file}"),
                ..Finding::default()
            });
        }
    }
}

/// The items of an array, or of nested arrays, each after the prefix of its keys.
/// A value that is not an array is its own only item.
fn items<'a>(value: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let Some(array) = value.as_array() else {
        return vec![(format!("{path}."), value)];
    };
    let mut all = Vec::new();
    for (index, item) in array.iter().enumerate() {
        all.extend(items(item, &format!("{path}[{index}]")));
    }
    all
}
