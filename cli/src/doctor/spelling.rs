//! Keys that no plugin reads, and that are close to one that a plugin does.

use std::path::Path;

use cleat_cni::{Dns, Result, Route, json, text};
use cleat_ipam::RangeConfig;
use cleat_plugins::settings::{self, Settings};
use serde_json::Value;

use super::{Finding, Findings};
use crate::survey::Survey;

const OF_LISTS: [&str; 7] = [
    "name",
    "cniVersion",
    "cniVersions",
    "plugins",
    "disableCheck",
    "disableGC",
    "loadOnlyInlinedPlugins",
];
const OF_EVERY_PLUGIN: [&str; 9] = [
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

pub fn check<'a>(survey: &'a Survey, findings: &mut Findings<'a>) -> Result<()> {
    for network in survey.in_effect() {
        let mut reader = Reader {
            file: &network.file,
            findings,
        };
        match json::get(&network.config, "plugins") {
            None => reader.plugin("", &network.config, None),
            Some(plugins) => {
                reader.object("", &network.config, &OF_LISTS);
                each(plugins, "plugins", &mut |path, plugin| {
                    reader.plugin(path, plugin, None)
                });
            }
        }
    }
    if let Ok(Some(file)) = Settings::file() {
        Reader {
            file: settings::FILE.as_ref(),
            findings,
        }
        .object("", &file, &json::keys_of::<settings::Keys>());
    }
    Ok(())
}

/// The known word that `given` is a slip for. Letter case is none, and short words must be closer.
pub fn meant<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_lowercase().replace(['_', '-', ' '], "");
    let near = |word: &'a str| {
        let (theirs, ours) = (plain(given), plain(word));
        let allowed = if theirs.len().min(ours.len()) < 6 {
            1
        } else {
            2
        };
        let distance = (theirs.len().abs_diff(ours.len()) <= allowed)
            .then(|| strsim::osa_distance(&theirs, &ours))?;
        (distance <= allowed).then_some((distance, word))
    };
    known
        .into_iter()
        .filter_map(near)
        .min()
        .map(|(_, word)| word)
}

/// Visits a value or, if it is a list, its items, each with its path.
fn each(value: &Value, path: &str, visit: &mut dyn FnMut(&str, &Value)) {
    match value.as_array() {
        Some(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| each(item, &format!("{path}[{index}]"), visit)),
        None => visit(&format!("{path}."), value),
    }
}

struct Reader<'a, 'b> {
    file: &'a Path,
    findings: &'a mut Findings<'b>,
}

impl Reader<'_, '_> {
    /// Another vendor's keys are not known, so only the suite's plugins are read.
    fn plugin(&mut self, path: &str, config: &Value, default: Option<&str>) {
        let name = json::get(config, "type")
            .and_then(Value::as_str)
            .or(default);
        let Some(plugin) = name.and_then(cleat_plugins::plugin) else {
            return;
        };
        self.object(
            path,
            config,
            &[&OF_EVERY_PLUGIN[..], &(plugin.keys)()].concat(),
        );
        let nested = [
            ("capabilities", CAPABILITIES.into()),
            ("dns", json::keys_of::<Dns>()),
            ("ranges", json::keys_of::<RangeConfig>()),
            ("routes", json::keys_of::<Route>()),
            (settings::CONFIG_KEY, json::keys_of::<settings::Keys>()),
        ];
        for (key, known) in nested {
            let value = json::get(config, key).unwrap_or(&Value::Null);
            each(value, &format!("{path}{key}"), &mut |path, item| {
                self.object(path, item, &known)
            });
        }
        for (key, default) in [("ipam", "host-local"), ("delegate", "bridge")] {
            if let Some(delegate) = json::get(config, key) {
                self.plugin(&format!("{path}{key}."), delegate, Some(default));
            }
        }
    }

    fn object(&mut self, path: &str, object: &Value, known: &[&str]) {
        let absent: Vec<&str> = known
            .iter()
            .copied()
            .filter(|key| json::get(object, key).is_none())
            .collect();
        let keys = object
            .as_object()
            .into_iter()
            .flat_map(|object| object.keys());
        for key in keys.filter(|key| !known.iter().any(|known| known.eq_ignore_ascii_case(key))) {
            let Some(meant) = meant(key, absent.iter().copied()) else {
                continue;
            };
            let (key, file) = (text::quoted(key), self.file.display());
            self.findings.push(Finding {
                check: "misspelt-key",
                what: format!("The key {key} is ignored; did you mean \"{meant}\"?"),
                evidence: format!("{file} has {key} and no {path}{meant}"),
                affected: format!("new pods, which get the default for {meant}"),
                remedy: format!("rename {key} to \"{meant}\" in {file}"),
                ..Finding::default()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slip_is_recognised_and_another_programs_key_is_not() {
        let meant = |given| super::meant(given, ["ipMasq", "hairpinMode", "snat", "mtu"]);
        assert_eq!(
            ["ipMask", "hairpin_mode", "mut"].map(meant),
            [Some("ipMasq"), Some("hairpinMode"), Some("mtu")]
        );
        assert_eq!(["addIf", "noSnat", "mac", ""].map(meant), [None; 4]);
    }
}
