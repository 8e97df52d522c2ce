//! Network configuration lists, as runtimes load them.

use std::path::{Path, PathBuf};

use cleat_cni::{Error, NetworkName, Result, Version, json, text};
use cleat_ipam::store;
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug)]
pub struct List {
    pub name: NetworkName,
    pub version: Version,
    pub disable_check: bool,
    pub plugins: Vec<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keys {
    name: Option<NetworkName>,
    cni_version: Option<String>,
    cni_versions: Vec<String>,
    /// A boolean, or one in quotes.
    disable_check: Value,
}

impl List {
    /// The directory's config files, in the order in which runtimes try them.
    pub fn files(directory: &Path) -> Result<Vec<PathBuf>> {
        let mut files: Vec<PathBuf> = store::names(directory)?
            .iter()
            .map(|name| directory.join(name))
            .collect();
        files.retain(|file| {
            file.extension().is_some_and(|ending| {
                ["conflist", "conf", "json"]
                    .iter()
                    .any(|known| ending == *known)
            }) && file.is_file()
        });
        files.sort();
        Ok(files)
    }

    /// The network called `name`. As in libcni, a list wins over a single plugin's config.
    pub fn find(directory: &Path, name: &str) -> Result<List> {
        let (mut files, mut unreadable) = (List::files(directory)?, None);
        files.sort_by_key(|file| file.extension().is_none_or(|ending| ending != "conflist"));
        for file in files {
            match List::load(&file) {
                Ok(list) if *list.name == *name => return Ok(list),
                loaded => unreadable = unreadable.or(loaded.err()),
            }
        }
        let absent = format!(
            "no network named {} in {}; check the name, or set NETCONFPATH",
            text::quoted(name),
            directory.display()
        );
        let cause = unreadable
            .map(|error| format!("{error}. Without that file there is "))
            .unwrap_or_default();
        Err(Error::new(cleat_cni::Code::CONFIG, cause + &absent))
    }

    fn load(file: &Path) -> Result<List> {
        List::read(file)
            .and_then(|config| List::from_json(&config))
            .map_err(|error| error.within(file.display()))
    }

    pub fn read(file: &Path) -> Result<Value> {
        json::parse(&text::read_file(file)?.unwrap_or_default())
    }

    /// A list, or a single plugin's config as a list of one.
    pub fn from_json(config: &Value) -> Result<List> {
        let keys: Keys = json::typed(config)?;
        let plugins = match json::get(config, "plugins") {
            None => std::slice::from_ref(config),
            Some(plugins) => plugins
                .as_array()
                .filter(|all| !all.is_empty())
                .ok_or_else(|| {
                    Error::config("plugins", "expected a list of at least one plugin")
                })?,
        };
        let plugin = |(index, plugin): (usize, &Value)| {
            let typed = plugin
                .as_object()
                .filter(|_| json::get(plugin, "type").is_some_and(Value::is_string));
            typed.cloned().ok_or_else(|| {
                Error::config(
                    &format!("plugins[{index}].type"),
                    "missing; name the plugin to run",
                )
            })
        };
        // The newest that we know, of all that the list offers.
        let offered = keys.cni_version.iter().chain(&keys.cni_versions);
        let version = match (
            offered
                .clone()
                .filter_map(|version| version.parse().ok())
                .max(),
            offered.clone().next(),
        ) {
            (Some(version), _) => version,
            (None, first) => first.map_or(Ok(Version::V0_1_0), |unknown| unknown.parse())?,
        };
        Ok(List {
            name: keys
                .name
                .ok_or_else(|| Error::config("name", "missing; give the network one"))?,
            version,
            disable_check: keys.disable_check == true
                || keys
                    .disable_check
                    .as_str()
                    .is_some_and(|text| text.eq_ignore_ascii_case("true")),
            plugins: plugins
                .iter()
                .enumerate()
                .map(plugin)
                .collect::<Result<_>>()?,
        })
    }

    /// One plugin's input: its config with the list's name and version, and the capability arguments that it asks for.
    pub fn config_for(
        &self,
        plugin: &Map<String, Value>,
        capability_args: &Value,
        previous: Option<&Value>,
    ) -> Value {
        let mut config = plugin.clone();
        json::set(&mut config, "name", &*self.name);
        json::set(&mut config, "cniVersion", self.version.as_str());
        let capabilities = plugin
            .iter()
            .filter(|(key, _)| key.eq_ignore_ascii_case("capabilities"))
            .filter_map(|(_, value)| value.as_object());
        let asked = capabilities
            .flatten()
            .filter(|(_, wanted)| **wanted == true);
        let given: Map<String, Value> = asked
            .filter_map(|(name, _)| Some((name.clone(), json::get(capability_args, name)?.clone())))
            .collect();
        if !given.is_empty() {
            json::set(&mut config, "runtimeConfig", given);
        }
        previous
            .into_iter()
            .for_each(|previous| json::set(&mut config, "prevResult", previous.clone()));
        config.into()
    }
}
