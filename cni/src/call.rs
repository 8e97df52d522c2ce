//! One call of a plugin: its environment and its config.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

use crate::text::quoted;
use crate::{
    Args, Attachment, Code, ContainerId, Error, IfName, NetworkName, Outcome, Result, Version, json,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Add,
    Del,
    Check,
    Gc,
    Status,
    Version,
}

impl Verb {
    const ALL: [Verb; 6] = [
        Verb::Add,
        Verb::Del,
        Verb::Check,
        Verb::Gc,
        Verb::Status,
        Verb::Version,
    ];

    pub fn as_str(self) -> &'static str {
        ["ADD", "DEL", "CHECK", "GC", "STATUS", "VERSION"][self as usize]
    }

    /// The version of the specification that introduced the verb.
    pub fn since(self) -> Version {
        match self {
            Verb::Add | Verb::Del | Verb::Version => Version::V0_1_0,
            Verb::Check => Version::V0_4_0,
            Verb::Gc | Verb::Status => Version::V1_1_0,
        }
    }

    fn required_variables(self) -> &'static [&'static str] {
        match self {
            Verb::Add | Verb::Check => &["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME", "CNI_PATH"],
            Verb::Del => &["CNI_CONTAINERID", "CNI_IFNAME", "CNI_PATH"],
            Verb::Gc => &["CNI_PATH"],
            Verb::Status | Verb::Version => &[],
        }
    }
}

/// The `CNI_*` variables.
#[derive(Clone, Debug)]
pub struct Environment {
    pub verb: Verb,
    /// Present for ADD, DEL and CHECK.
    pub interface: Option<(ContainerId, IfName)>,
    pub netns: Option<PathBuf>,
    pub args: Args,
    pub path: Vec<PathBuf>,
    /// The caller allows `netns` to be the node's own namespace.
    pub netns_override: bool,
}

impl Environment {
    /// Reads the variables through `variable`. An empty one is absent.
    pub fn read(variable: impl Fn(&str) -> Option<std::ffi::OsString>) -> Result<Environment> {
        let invalid = |problem: String| Error::new(Code::ENVIRONMENT, problem);
        let raw = |name: &str| variable(name).filter(|value| !value.is_empty());
        let text = |name: &str| raw(name).unwrap_or_default().to_string_lossy().into_owned();
        let command = text("CNI_COMMAND");
        let verb = Verb::ALL
            .into_iter()
            .find(|verb| verb.as_str() == command)
            .ok_or_else(|| {
                invalid(format!(
                    "unknown CNI_COMMAND {}; use ADD, DEL, CHECK, GC, STATUS or VERSION",
                    quoted(&command)
                ))
            })?;
        let missing: Vec<&str> = verb
            .required_variables()
            .iter()
            .copied()
            .filter(|name| raw(name).is_none())
            .collect();
        if !missing.is_empty() {
            return Err(invalid(format!(
                "required env variables [{}] missing; set them for {command}",
                missing.join(",")
            )));
        }
        fn checked<T: FromStr<Err = String>>(name: &str, text: &str) -> Result<T> {
            text.parse()
                .map_err(|problem| Error::new(Code::ENVIRONMENT, format!("{name}: {problem}")))
        }
        let interface = match verb {
            Verb::Add | Verb::Del | Verb::Check => Some((
                checked("CNI_CONTAINERID", &text("CNI_CONTAINERID"))?,
                checked("CNI_IFNAME", &text("CNI_IFNAME"))?,
            )),
            _ => None,
        };
        let path = raw("CNI_PATH").unwrap_or_default();
        Ok(Environment {
            verb,
            interface,
            netns: raw("CNI_NETNS").map(PathBuf::from),
            args: Args(text("CNI_ARGS")),
            path: std::env::split_paths(&path)
                .filter(|directory| !directory.as_os_str().is_empty())
                .collect(),
            netns_override: matches!(
                text("CNI_NETNS_OVERRIDE").to_ascii_lowercase().as_str(),
                "1" | "true"
            ),
        })
    }
}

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
        let text = |key: &str| match json::get(&config, key) {
            None => Ok(""),
            Some(value) => value
                .as_str()
                .ok_or_else(|| Error::config(key, "expected a string, in quotes")),
        };
        let version = match text("cniVersion")? {
            "" => Version::V0_1_0,
            given => given.parse()?,
        };
        let network = match text("name")? {
            "" => {
                return Err(Error::config(
                    "name",
                    "missing network name; give the network one",
                ));
            }
            given => given
                .parse()
                .map_err(|problem| Error::config("name", problem))?,
        };
        let (verb, since) = (env.verb.as_str(), env.verb.since());
        if version < since {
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
        let value = path
            .iter()
            .try_fold(&self.config, |value, key| json::get(value, key));
        value
            .map_or(Ok(None), json::typed)
            .map_err(|error| error.within(path.join(".")))
    }

    pub fn attachment(&self) -> Result<Attachment> {
        let (container, ifname) = self
            .env
            .interface
            .clone()
            .ok_or_else(|| unset("CNI_CONTAINERID"))?;
        Ok(Attachment {
            network: self.network.clone(),
            container,
            ifname,
        })
    }

    pub fn netns(&self) -> Result<&Path> {
        self.env.netns.as_deref().ok_or_else(|| unset("CNI_NETNS"))
    }

    pub fn previous(&self) -> Result<Option<Outcome>> {
        let read = |value| Outcome::from_json(value).map_err(|error| error.within("prevResult"));
        json::get(&self.config, "prevResult").map(read).transpose()
    }

    pub fn required_previous(&self) -> Result<Outcome> {
        let remedy = match self.env.verb {
            Verb::Check => "missing; CHECK needs the result of the ADD",
            _ => "missing; this plugin is chained, so list it after one that makes the interface",
        };
        self.previous()?
            .ok_or_else(|| Error::config("prevResult", remedy))
    }

    /// What GC must keep, as (container ID, interface name). `None` means that nothing may go.
    pub fn valid_attachments(&self) -> Result<Option<HashSet<(String, String)>>> {
        #[derive(Deserialize)]
        struct Valid {
            #[serde(rename = "containerID")]
            container: String,
            ifname: String,
        }
        // The second key is the spelling in the first edition of 1.1.0.
        for key in ["cni.dev/valid-attachments", "cni.dev/attachments"] {
            let Some(value) = json::get_nullable(&self.config, key) else {
                continue;
            };
            // Go writes an empty list as null.
            let valid: Vec<Valid> = if value.is_null() {
                Vec::new()
            } else {
                json::typed(value).map_err(|error| error.within(key))?
            };
            return Ok(Some(
                valid
                    .into_iter()
                    .map(|valid| (valid.container, valid.ifname))
                    .collect(),
            ));
        }
        Ok(None)
    }
}

fn unset(name: &str) -> Error {
    Error::new(Code::ENVIRONMENT, format!("{name} is empty; set it"))
}
