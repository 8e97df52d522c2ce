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
    /// Those of the list's own file, and then those of `plugin_files`.
    pub plugins: Vec<Map<String, Value>>,
    /// The files in the directory of the network's name. Each holds one plugin.
    pub plugin_files: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keys {
    name: Option<NetworkName>,
    cni_version: Option<String>,
    cni_versions: Vec<String>,
    /// A boolean, or one in quotes.
    disable_check: Value,
    /// The same.
    load_only_inlined_plugins: Value,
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

    fn loads_only_inlined_plugins(&self) -> Result<bool> {
        match &self.load_only_inlined_plugins {
            Value::Null => Ok(false),
            Value::Bool(only) => Ok(*only),
            Value::String(quoted) if quoted.eq_ignore_ascii_case("true") => Ok(true),
            Value::String(quoted) if quoted.eq_ignore_ascii_case("false") => Ok(false),
            _ => Err(Error::config(
                "loadOnlyInlinedPlugins",
                "expected true or false",
            )),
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
            .and_then(|config| List::of_file(file, &config))
            .map_err(|error| error.within(file.display()))
    }

    pub fn read(file: &Path) -> Result<Value> {
        json::parse(&text::read_file(file)?.unwrap_or_default())
    }

    /// A list that is in no file.
    pub fn of_config(config: &Value) -> Result<List> {
        List::of_file(Path::new(""), config)
    }

    /// The list in `file`, whose contents are `config`. A single plugin's config is a list of one.
    pub fn of_file(file: &Path, config: &Value) -> Result<List> {
        let keys: Keys = json::typed(config)?;
        let version = keys.version()?;
        let Some(name) = keys.name.clone() else {
            return Err(Error::config("name", "missing; give the network one"));
        };
        let mut plugin_files = Vec::new();
        if has_extension(file, "conflist") && !keys.loads_only_inlined_plugins()? {
            plugin_files = plugin_files_in(&file.with_file_name(&*name))?;
        }
        let mut plugins = match json::get(config, "plugins") {
            Some(Value::Array(inlined)) if !inlined.is_empty() => inlined_configs(inlined)?,
            None if !plugin_files.is_empty() => Vec::new(),
            None if !has_extension(file, "conflist") || json::get(config, "type").is_some() => {
                vec![plugin_config("type", config)?]
            }
            _ => {
                let problem = "expected a list of at least one plugin";
                return Err(Error::config("plugins", problem));
            }
        };
        for file in &plugin_files {
            plugins.push(read_plugin(file)?);
        }
        Ok(List {
            name,
            version,
            disable_check: keys.disables_check(),
            plugins,
            plugin_files,
        })
    }

    /// The list with all of its plugins inlined.
    pub fn to_json(&self) -> Value {
        let version = self.version.as_str();
        serde_json::json!({"cniVersion": version, "name": self.name, "plugins": self.plugins})
    }

    /// The plugins that have files of their own, each after its file.
    pub fn plugins_in_files(&self) -> impl Iterator<Item = (&PathBuf, &Map<String, Value>)> {
        let configs = self.plugins.iter().skip(self.inlined_count());
        self.plugin_files.iter().zip(configs)
    }

    /// How many of the plugins stand in the list's own file.
    pub fn inlined_count(&self) -> usize {
        self.plugins.len() - self.plugin_files.len()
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

/// The `.conf` files in a network's own directory, in the order in which libcni appends them.
fn plugin_files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for name in files::names(directory)? {
        let file = directory.join(&name);
        if name.ends_with(".conf") && !file.is_dir() {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}

fn read_plugin(file: &Path) -> Result<Map<String, Value>> {
    let Some(contents) = text::read_file(file)? else {
        let problem = format!("{} leads to no file; remove the link", file.display());
        return Err(Error::new(Code::CONFIG, problem));
    };
    json::parse(&contents)
        .and_then(|config| plugin_config("type", &config))
        .map_err(|error| error.within(file.display()))
}

fn inlined_configs(plugins: &[Value]) -> Result<Vec<Map<String, Value>>> {
    let mut configs = Vec::new();
    for (index, plugin) in plugins.iter().enumerate() {
        configs.push(plugin_config(&format!("plugins[{index}].type"), plugin)?);
    }
    Ok(configs)
}

/// Checks that a plugin's config is an object that names its type.
fn plugin_config(type_key: &str, plugin: &Value) -> Result<Map<String, Value>> {
    let has_type = json::get(plugin, "type").is_some_and(Value::is_string);
    match plugin.as_object() {
        Some(config) if has_type => Ok(config.clone()),
        _ => Err(Error::config(type_key, "missing; name the plugin to run")),
    }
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
