//! The switches in /etc/cni/cleat.json, and under the key `cleat` of a plugin's config, which wins.

use std::path::Path;

use cleat_cni::{Code, Error, Result, json, text};
use serde::Deserialize;
use serde_json::Value;

use crate::rules::Backend;

pub const FILE: &str = "/etc/cni/cleat.json";
pub const CONFIG_KEY: &str = "cleat";

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub reclaim: bool,
    pub restore_plugins: bool,
    pub bridge_netfilter: bool,
    pub log: bool,
    /// For configs that choose none.
    pub backend: Option<Backend>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    version: Option<u32>,
    reclaim: Option<bool>,
    restore_plugins: Option<bool>,
    bridge_netfilter: Option<bool>,
    log: Option<bool>,
    backend: Option<Backend>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            reclaim: true,
            restore_plugins: true,
            bridge_netfilter: true,
            log: true,
            backend: None,
        }
    }
}

impl Settings {
    /// For when the settings cannot be read: whatever they might have turned off is off.
    pub fn cautious() -> Settings {
        Settings {
            reclaim: false,
            restore_plugins: false,
            bridge_netfilter: false,
            ..Settings::default()
        }
    }

    /// The file's JSON, unless it is missing or blank.
    pub fn file() -> Result<Option<Value>> {
        let contents =
            text::read_file(Path::new(FILE))?.filter(|contents| !contents.trim().is_empty());
        contents
            .map(|contents| json::parse(&contents).map_err(|error| error.within(FILE)))
            .transpose()
    }

    pub fn for_node() -> Result<Settings> {
        let file = Settings::file().map_err(|error| error.with_code(Code::CONFIG))?;
        Settings::default()
            .under(file.as_ref())
            .map_err(|error| error.within(FILE))
    }

    pub fn for_config(config: &Value) -> Result<Settings> {
        // flannel's delegate runs in the same process, and so under the same settings.
        let of_delegate =
            json::get(config, "delegate").and_then(|delegate| json::get(delegate, CONFIG_KEY));
        let mut overrides = [of_delegate, json::get(config, CONFIG_KEY)].into_iter();
        overrides
            .try_fold(Settings::for_node()?, Settings::under)
            .map_err(|error| error.within(CONFIG_KEY))
    }

    pub fn under(self, overrides: Option<&Value>) -> Result<Settings> {
        let Some(keys) = overrides.map(json::typed::<Keys>).transpose()? else {
            return Ok(self);
        };
        if let Some(version) = keys.version.filter(|version| *version != 1) {
            return Err(Error::config(
                "version",
                format!("format {version} is unknown; write 1, or upgrade Cleat"),
            ));
        }
        Ok(Settings {
            reclaim: keys.reclaim.unwrap_or(self.reclaim),
            restore_plugins: keys.restore_plugins.unwrap_or(self.restore_plugins),
            bridge_netfilter: keys.bridge_netfilter.unwrap_or(self.bridge_netfilter),
            log: keys.log.unwrap_or(self.log),
            backend: keys.backend.or(self.backend),
        })
    }
}
