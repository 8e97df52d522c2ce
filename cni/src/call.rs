//! One call of a plugin: its environment and its config.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::environment::Environment;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::names::{Attachment, NetworkName};
use crate::result::Outcome;
use crate::verb::Verb;
use crate::version::Version;

/// The keys that can hold GC's list. The second is the spelling in the first edition of 1.1.0.
const VALID_ATTACHMENTS_KEYS: [&str; 2] = ["cni.dev/valid-attachments", "cni.dev/attachments"];

#[derive(Clone, Debug)]
pub struct Call {
    pub env: Environment,
    pub version: Version,
    pub network: NetworkName,
    pub config: Value,
}

impl Call {
    /// Checks the keys that every config has.
    pub fn new(env: Environment, config: Value) -> Result<Call> {
        let version = read_version(&config)?;
        let network = read_network_name(&config)?;
        let since = env.verb.since();
        if version < since {
            let verb = env.verb.as_str();
            let problem =
                format!("cniVersion {version} does not allow {verb}; use {since} or later");
            return Err(Error::new(Code::VERSION, problem));
        }
        Ok(Call {
            env,
            version,
            network,
            config,
        })
    }

    /// The config as a plugin's own type.
    pub fn typed<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::typed(&self.config)
    }

    /// The value at a path of keys, such as `args.cni.mac`.
    pub fn nested<'a, T: Deserialize<'a>>(&'a self, path: &[&str]) -> Result<Option<T>> {
        let mut value = &self.config;
        for key in path {
            let Some(inner) = json::get(value, key) else {
                return Ok(None);
            };
            value = inner;
        }
        json::typed::<Option<T>>(value).map_err(|error| error.within(path.join(".")))
    }

    pub fn attachment(&self) -> Result<Attachment> {
        let Some((container, ifname)) = &self.env.interface else {
            return Err(unset("CNI_CONTAINERID"));
        };
        Ok(Attachment {
            network: self.network.clone(),
            container: container.clone(),
            ifname: ifname.clone(),
        })
    }

    pub fn netns(&self) -> Result<&Path> {
        self.env.netns.as_deref().ok_or_else(|| unset("CNI_NETNS"))
    }

    /// The config's `prevResult`.
    pub fn previous(&self) -> Result<Option<Outcome>> {
        let Some(value) = json::get(&self.config, "prevResult") else {
            return Ok(None);
        };
        let outcome = Outcome::from_json(value).map_err(|error| error.within("prevResult"))?;
        Ok(Some(outcome))
    }

    /// The config's `prevResult`, for a call that cannot work without one.
    pub fn required_previous(&self) -> Result<Outcome> {
        if let Some(outcome) = self.previous()? {
            return Ok(outcome);
        }
        let problem = match self.env.verb {
            Verb::Check => "missing; CHECK needs the result of the ADD",
            _ => "missing; this plugin is chained, so list it after one that makes the interface",
        };
        Err(Error::config("prevResult", problem))
    }

    /// What GC must keep, as (container ID, interface name). `None` means that the runtime gave no
    /// list, so GC must keep everything.
    pub fn valid_attachments(&self) -> Result<Option<HashSet<(String, String)>>> {
        for key in VALID_ATTACHMENTS_KEYS {
            if let Some(list) = json::get_nullable(&self.config, key) {
                let valid = read_attachments(list).map_err(|error| error.within(key))?;
                return Ok(Some(valid));
            }
        }
        Ok(None)
    }
}

fn read_version(config: &Value) -> Result<Version> {
    match string_at(config, "cniVersion")? {
        "" => Ok(Version::V0_1_0),
        given => given.parse(),
    }
}

fn read_network_name(config: &Value) -> Result<NetworkName> {
    let name = string_at(config, "name")?;
    if name.is_empty() {
        let problem = "missing network name; give the network one";
        return Err(Error::config("name", problem));
    }
    name.parse()
        .map_err(|problem| Error::config("name", problem))
}

/// An absent key gives the empty string.
fn string_at<'a>(config: &'a Value, key: &str) -> Result<&'a str> {
    match json::get(config, key) {
        None => Ok(""),
        Some(Value::String(text)) => Ok(text),
        Some(_) => Err(Error::config(key, "expected a string, in quotes")),
    }
}

/// One entry of GC's list.
#[derive(Deserialize)]
struct ValidAttachment {
    #[serde(rename = "containerID")]
    container: String,
    ifname: String,
}

fn read_attachments(list: &Value) -> Result<HashSet<(String, String)>> {
    // Go writes an empty list as null.
    if list.is_null() {
        return Ok(HashSet::new());
    }
    let entries: Vec<ValidAttachment> = json::typed(list)?;
    let pairs = entries
        .into_iter()
        .map(|entry| (entry.container, entry.ifname));
    Ok(pairs.collect())
}

fn unset(name: &str) -> Error {
    Error::new(Code::ENVIRONMENT, format!("{name} is empty; set it"))
}
