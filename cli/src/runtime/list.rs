//! Network configuration lists, as runtimes load them.

use std::path::{Path, PathBuf};

use cleat_cni::{Code, Error, NetworkName, Result, Version, json, text};
use cleat_ipam::files;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The endings of the files that runtimes read.
const EXTENSIONS: [&str; 3] = ["conflist", "conf", "json"];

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

impl Keys {
    /// The newest version that we know, of all that the list offers.
    fn version(&self) -> Result<Version> {
        let offered: Vec<&String> = self.cni_version.iter().chain(&self.cni_versions).collect();
        let known = offered.iter().filter_map(|version| version.parse().ok());
        if let Some(newest) = known.max() {
            return Ok(newest);
        }
        match offered.first() {
            // Parsing it again gives the error.
            Some(unknown) => unknown.parse(),
            None => Ok(Version::V0_1_0),
        }
    }

    fn disables_check(&self) -> bool {
        match &self.disable_check {
            Value::Bool(disabled) => *disabled,
            Value::String(quoted) => quoted.eq_ignore_ascii_case("true"),
            _ => false,
        }
    }
}

impl List {
    /// The directory's config files, in the order in which runtimes try them.
    pub fn files(directory: &Path) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for name in files::names(directory)? {
            let file = directory.join(name);
            let is_config = EXTENSIONS.iter().any(|known| has_extension(&file, known));
            if is_config && file.is_file() {
                files.push(file);
            }
        }
        files.sort();
        Ok(files)
    }

    /// The network called `name`. As in libcni, a list wins over a single plugin's config.
    pub fn find(directory: &Path, name: &str) -> Result<List> {
        let mut files = List::files(directory)?;
        files.sort_by_key(|file| !has_extension(file, "conflist"));
        let mut errors = Vec::new();
        for file in files {
            match List::load(&file) {
                Ok(list) if *list.name == *name => return Ok(list),
                Ok(_) => {}
                Err(error) => errors.push(error),
            }
        }
        let absent = format!(
            "no network named {} in {}; check the name, or set NETCONFPATH",
            text::quoted(name),
            directory.display()
        );
        let problem = match errors.first() {
            Some(error) => format!("{error}. Without that file there is {absent}"),
            None => absent,
        };
        Err(Error::new(Code::CONFIG, problem))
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
            Some(Value::Array(plugins)) if !plugins.is_empty() => plugins,
            Some(_) => {
                return Err(Error::config(
                    "plugins",
                    "expected a list of at least one plugin",
                ));
            }
        };
        let version = keys.version()?;
        let disable_check = keys.disables_check();
        let Some(name) = keys.name else {
            return Err(Error::config("name", "missing; give the network one"));
        };
        Ok(List {
            name,
            version,
            disable_check,
            plugins: plugin_configs(plugins)?,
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
        let runtime_config = runtime_config(plugin, capability_args);
        if !runtime_config.is_empty() {
            json::set(&mut config, "runtimeConfig", runtime_config);
        }
        if let Some(previous) = previous {
            json::set(&mut config, "prevResult", previous.clone());
        }
        config.into()
    }
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|found| found == extension)
}

/// Checks that each plugin's config is an object that names its type.
fn plugin_configs(plugins: &[Value]) -> Result<Vec<Map<String, Value>>> {
    let mut configs = Vec::new();
    for (index, plugin) in plugins.iter().enumerate() {
        let has_type = json::get(plugin, "type").is_some_and(Value::is_string);
        match plugin.as_object() {
            Some(config) if has_type => configs.push(config.clone()),
            _ => {
                let key = format!("plugins[{index}].type");
                return Err(Error::config(&key, "missing; name the plugin to run"));
            }
        }
    }
    Ok(configs)
}

/// The capability arguments that a plugin's config asks for.
fn runtime_config(plugin: &Map<String, Value>, capability_args: &Value) -> Map<String, Value> {
    let declarations = plugin
        .iter()
        .filter(|(key, _)| key.eq_ignore_ascii_case("capabilities"))
        .filter_map(|(_, value)| value.as_object());
    let mut given = Map::new();
    for (name, wanted) in declarations.flatten() {
        if *wanted == true
            && let Some(argument) = json::get(capability_args, name)
        {
            given.insert(name.clone(), argument.clone());
        }
    }
    given
}
