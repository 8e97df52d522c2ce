//! The environment variables of a call.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use crate::args::Args;
use crate::error::{Code, Error, Result};
use crate::names::{ContainerId, IfName};
use crate::text::quoted;
use crate::verb::Verb;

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
    /// Reads the variables through `variable`. An empty one counts as absent.
    pub fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Environment> {
        let variables = Variables { lookup: &variable };
        let verb = variables.verb()?;
        variables.check_required(verb)?;
        let interface = match verb {
            Verb::Add | Verb::Del | Verb::Check => {
                let container = variables.parsed("CNI_CONTAINERID")?;
                let ifname = variables.parsed("CNI_IFNAME")?;
                Some((container, ifname))
            }
            Verb::Gc | Verb::Status | Verb::Version => None,
        };
        Ok(Environment {
            verb,
            interface,
            netns: variables.get("CNI_NETNS").map(PathBuf::from),
            args: Args(variables.text("CNI_ARGS")),
            path: variables.directories("CNI_PATH"),
            netns_override: variables.is_true("CNI_NETNS_OVERRIDE"),
        })
    }
}

/// Reads single variables, each as the type that it holds.
struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<OsString>,
}

impl Variables<'_> {
    fn get(&self, name: &str) -> Option<OsString> {
        (self.lookup)(name).filter(|value| !value.is_empty())
    }

    /// An absent variable gives the empty string.
    fn text(&self, name: &str) -> String {
        let value = self.get(name).unwrap_or_default();
        value.to_string_lossy().into_owned()
    }

    fn parsed<T: FromStr<Err = String>>(&self, name: &str) -> Result<T> {
        let text = self.text(name);
        text.parse()
            .map_err(|problem| invalid(format!("{name}: {problem}")))
    }

    fn is_true(&self, name: &str) -> bool {
        let text = self.text(name);
        text == "1" || text.eq_ignore_ascii_case("true")
    }

    fn directories(&self, name: &str) -> Vec<PathBuf> {
        let joined = self.get(name).unwrap_or_default();
        std::env::split_paths(&joined)
            .filter(|directory| !directory.as_os_str().is_empty())
            .collect()
    }

    fn verb(&self) -> Result<Verb> {
        let command = self.text("CNI_COMMAND");
        match Verb::parse(&command) {
            Some(verb) => Ok(verb),
            None => Err(invalid(format!(
                "unknown CNI_COMMAND {}; use ADD, DEL, CHECK, GC, STATUS or VERSION",
                quoted(&command)
            ))),
        }
    }

    fn check_required(&self, verb: Verb) -> Result<()> {
        let mut missing = Vec::new();
        for &name in verb.required_variables() {
            if self.get(name).is_none() {
                missing.push(name);
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        Err(invalid(format!(
            "required env variables [{}] missing; set them for {}",
            missing.join(","),
            verb.as_str()
        )))
    }
}

fn invalid(problem: String) -> Error {
    Error::new(Code::ENVIRONMENT, problem)
}
