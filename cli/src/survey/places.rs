//! Where a node keeps its lists and plugins.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::builder::{OsStringValueParser, TypedValueParser};
use cleat_cni::json;
use serde_json::Value;

use super::cri::Cri;
use super::runtime_config;
use crate::runtime::List;

pub const USUAL_LISTS: &str = "/etc/cni/net.d";
pub const USUAL_PLUGINS: &str = "/opt/cni/bin";
const K3S_LISTS: &str = "/var/lib/rancher/k3s/agent/etc/cni/net.d";
const K3S_PLUGINS: [&str; 2] = [
    "/var/lib/rancher/k3s/data/cni",
    "/var/lib/rancher/k3s/data/current/bin",
];
const PODMAN_CONFIG: &str = "/etc/containers/containers.conf";
/// Relative to the user's home.
const ROOTLESS_LISTS: &str = ".config/cni/net.d";
const NOMAD_LISTS: &str = "/opt/cni/config";
/// In podman's order. Distributions install into the first four.
const PODMAN_PLUGINS: [&str; 5] = [
    "/usr/local/libexec/cni",
    "/usr/libexec/cni",
    "/usr/local/lib/cni",
    "/usr/lib/cni",
    USUAL_PLUGINS,
];

#[derive(clap::Args)]
pub struct Places {
    /// The directory of lists [default: the usual ones]
    #[arg(long, env = "NETCONFPATH", value_name = "DIR", value_parser = path_or_nothing())]
    conf_dir: Option<PathBuf>,
    /// The directories of plugins, separated by colons [default: the runtime's]
    #[arg(long, env = "CNI_PATH", value_delimiter = ':', value_name = "DIRS", value_parser = path_or_nothing())]
    plugin_dir: Vec<PathBuf>,
}

/// Accepts an empty variable, which counts as unset. clap's own parser would refuse it.
fn path_or_nothing() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

/// How a list comes to be used.
#[derive(Clone, Copy, PartialEq)]
pub enum Chooser {
    /// containerd and CRI-O take a directory's first file.
    FirstFile,
    /// podman made the list.
    Podman,
    /// Another runtime asks for it by name.
    ByName,
}

impl Chooser {
    pub fn of(file: &Path, config: &Value, list: &List) -> Chooser {
        let is_podmans = strings_under(list, "bridge").any(|name| name.starts_with("cni-podman"));
        let is_nerdctls = json::get(config, "nerdctlID").is_some();
        let is_nomads = file.starts_with(NOMAD_LISTS);
        let mut types = strings_under(list, "type");
        let is_only_loopback = types.all(|name| name.ends_with("loopback"));
        if is_podmans {
            Chooser::Podman
        } else if is_nerdctls || is_nomads || is_only_loopback {
            Chooser::ByName
        } else {
            Chooser::FirstFile
        }
    }
}

/// The strings that the list's plugins give to `key`.
fn strings_under<'a>(list: &'a List, key: &'a str) -> impl Iterator<Item = &'a str> {
    list.plugins
        .iter()
        .filter_map(move |plugin| plugin.get(key)?.as_str())
}

impl Places {
    /// Tells another `cleat` the same.
    pub fn pass_to(&self, command: &mut Command) {
        if let Some(directory) = &self.conf_dir {
            command.env("NETCONFPATH", directory);
        }
        if let Ok(directories) = std::env::join_paths(&self.plugin_dir) {
            command.env("CNI_PATH", directories);
        }
    }

    /// The directories in which to look for lists.
    pub fn list_directories(&self, cri: &Cri) -> Vec<PathBuf> {
        if let Some(given) = &self.conf_dir
            && !given.as_os_str().is_empty()
        {
            return vec![given.clone()];
        }
        let mut found = vec![PathBuf::from(USUAL_LISTS)];
        for directory in other_list_directories(cri) {
            // One is often a link to another. The later one is kept, as k3s's own place says more about its plugins.
            found.retain(|known| !is_same_directory(known, &directory));
            found.push(directory);
        }
        found
    }

    /// The `CNI_PATH` of the runtime that uses the list in `file`.
    pub fn plugin_path(&self, file: &Path, chooser: Chooser, cri: &Cri) -> Vec<PathBuf> {
        let mut given = self.plugin_dir.clone();
        given.retain(|directory| !directory.as_os_str().is_empty());
        if !given.is_empty() {
            return given;
        }
        if file.starts_with(K3S_LISTS) {
            return vec![first_in_use(K3S_PLUGINS[0], &K3S_PLUGINS[1..])];
        }
        let configured = match chooser {
            Chooser::FirstFile => cri.plugins.clone(),
            Chooser::Podman => runtime_config::paths(PODMAN_CONFIG, &["cni_plugin_dirs"]),
            Chooser::ByName => Vec::new(),
        };
        if !configured.is_empty() {
            configured
        } else if chooser == Chooser::Podman {
            PODMAN_PLUGINS.map(PathBuf::from).into()
        } else {
            vec![first_in_use(USUAL_PLUGINS, &PODMAN_PLUGINS)]
        }
    }
}

/// The directories of lists that this node has besides the usual one.
fn other_list_directories(cri: &Cri) -> Vec<PathBuf> {
    let mut directories = cri.lists.clone();
    directories.push(K3S_LISTS.into());
    directories.push(NOMAD_LISTS.into());
    // A directory that cannot be examined is kept, so that it is reported as unseen.
    directories.retain(|directory| directory.try_exists().unwrap_or(true));
    // `home_dir` would look the user up, and static glibc crashes when that loads an NSS module.
    if let Some(home) = std::env::var_os("HOME").filter(|home| !home.is_empty()) {
        let rootless = Path::new(&home).join(ROOTLESS_LISTS);
        if rootless.exists() {
            directories.push(rootless);
        }
    }
    directories
}

fn is_same_directory(one: &Path, other: &Path) -> bool {
    let Ok(one) = fs::canonicalize(one) else {
        return false;
    };
    fs::canonicalize(other).is_ok_and(|other| other == one)
}

/// The first directory that has something in it, or `preferred` if none has.
fn first_in_use(preferred: &str, others: &[&str]) -> PathBuf {
    for directory in [preferred].iter().chain(others) {
        if fs::read_dir(directory).is_ok_and(|mut names| names.next().is_some()) {
            return directory.into();
        }
    }
    preferred.into()
}
