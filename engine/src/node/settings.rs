//! The switches in /etc/cni/cleat.json. The key `cleat` of a plugin's config overrides them.

use std::path::Path;

use cleat_cni::{Code, Error, Result, json, text};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const FILE: &str = "/etc/cni/cleat.json";
pub const CONFIG_KEY: &str = "cleat";
const FORMAT: u32 = 1;

/// Where firewall rules are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Nftables,
    Iptables,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub reclaim: bool,
    pub restore_plugins: bool,
    pub bridge_netfilter: bool,
    pub log: bool,
    /// For configs that choose none.
    pub backend: Option<Backend>,
}

/// The settings as they are written.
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

    /// The file's JSON, unless the file is missing or blank. A file that root keeps to itself does
    /// not apply to a rootless caller.
    pub fn file() -> Result<Option<Value>> {
        let contents = match text::read_file(Path::new(FILE)) {
            Err(_) if access(FILE, AccessFlags::R_OK) == Err(Errno::EACCES) => return Ok(None),
            contents => contents?.unwrap_or_default(),
        };
        if contents.trim().is_empty() {
            return Ok(None);
        }
        let keys = json::parse(&contents).map_err(|error| error.within(FILE))?;
        Ok(Some(keys))
    }

    /// The defaults, overridden by the file.
    pub fn for_node() -> Result<Settings> {
        let file = Settings::file().map_err(|error| error.with_code(Code::CONFIG))?;
        let Some(keys) = file else {
            return Ok(Settings::default());
        };
        let settings = Settings::default().overridden_by(&keys);
        settings.map_err(|error| error.within(FILE))
    }

    /// The node's settings, overridden by a plugin's config. A config under `delegate` is served
    /// in the same process, so its settings count too.
    pub fn for_config(config: &Value) -> Result<Settings> {
        let mut settings = Settings::for_node()?;
        let delegate = json::get(config, "delegate").unwrap_or(&Value::Null);
        for config in [delegate, config] {
            if let Some(keys) = json::get(config, CONFIG_KEY) {
                let overridden = settings.overridden_by(keys);
                settings = overridden.map_err(|error| error.within(CONFIG_KEY))?;
            }
        }
        Ok(settings)
    }

    pub fn overridden_by(self, keys: &Value) -> Result<Settings> {
        let keys: Keys = json::typed(keys)?;
        if let Some(version) = keys.version
            && version != FORMAT
        {
            let problem = format!("format {version} is unknown; write {FORMAT}, or upgrade Cleat");
            return Err(Error::config("version", problem));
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
