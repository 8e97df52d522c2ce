//! Where a node keeps its lists and plugins.

use std::fs;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use cleat_cni::{json, text};
use serde_json::Value;

use crate::runtime::List;

const USUAL_LISTS: &str = "/etc/cni/net.d";
const USUAL_PLUGINS: &str = "/opt/cni/bin";
const K3S_LISTS: &str = "/var/lib/rancher/k3s/agent/etc/cni/net.d";
const K3S_PLUGINS: [&str; 2] = [
    "/var/lib/rancher/k3s/data/cni",
    "/var/lib/rancher/k3s/data/current/bin",
];
const CONTAINERD: &str = "/run/containerd/containerd.sock";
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

/// An empty variable is an unset one, where clap's own parser would refuse it.
fn path_or_nothing() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

/// How a list comes to be used.
#[derive(Clone, Copy, PartialEq)]
pub enum Chooser {
    /// containerd and CRI-O take a directory's first file.
    FirstFile,
    Podman,
    /// Another runtime asks for it by name.
    ByName,
}

impl Chooser {
    pub fn of(file: &Path, config: &Value, list: &List) -> Chooser {
        let any = |key: &str, holds: fn(&str) -> bool| {
            list.plugins
                .iter()
                .any(|plugin| plugin.get(key).and_then(Value::as_str).is_some_and(holds))
        };
        if any("bridge", |name| name.starts_with("cni-podman")) {
            Chooser::Podman
        } else if json::get(config, "nerdctlID").is_some()
            || file.starts_with(NOMAD_LISTS)
            || !any("type", |name| name != "loopback")
        {
            Chooser::ByName
        } else {
            Chooser::FirstFile
        }
    }
}

impl Places {
    pub fn list_directories(&self) -> Vec<PathBuf> {
        if let Some(given) = self
            .conf_dir
            .clone()
            .filter(|given| !given.as_os_str().is_empty())
        {
            return vec![given];
        }
        let rootless = std::env::home_dir()
            .map(|home| home.join(".config/cni/net.d"))
            .filter(|it| it.exists());
        let others = from_containerd(&["conf_dir"])
            .into_iter()
            .chain([K3S_LISTS, NOMAD_LISTS].map(Into::into));
        let mut found = vec![PathBuf::from(USUAL_LISTS)];
        for directory in others
            .filter(|directory| directory.try_exists().unwrap_or(true))
            .chain(rootless)
        {
            // One is often a link to another. k3s's own place says more about its plugins.
            found.retain(|known| {
                fs::canonicalize(known)
                    .ok()
                    .is_none_or(|it| fs::canonicalize(&directory).ok() != Some(it))
            });
            found.push(directory);
        }
        found
    }

    /// The `CNI_PATH` of the runtime that uses the list in `file`.
    pub fn plugin_path(&self, file: &Path, chooser: Chooser) -> Vec<PathBuf> {
        let mut path = self.plugin_dir.clone();
        path.retain(|directory| !directory.as_os_str().is_empty());
        let first_in_use = |directories: &[&str]| {
            let in_use = |directory: &&&str| {
                fs::read_dir(directory).is_ok_and(|mut names| names.next().is_some())
            };
            directories
                .iter()
                .find(in_use)
                .or(directories.first())
                .map(PathBuf::from)
                .into_iter()
                .collect()
        };
        let unless_empty = |path: Vec<PathBuf>| (!path.is_empty()).then_some(path);
        unless_empty(path).unwrap_or_else(|| match chooser {
            _ if file.starts_with(K3S_LISTS) => first_in_use(&K3S_PLUGINS),
            Chooser::Podman => unless_empty(toml_paths(
                "/etc/containers/containers.conf",
                &["cni_plugin_dirs"],
            ))
            .unwrap_or(PODMAN_PLUGINS.map(PathBuf::from).into()),
            _ => unless_empty(from_containerd(&["bin_dir", "bin_dirs"]))
                .filter(|_| chooser == Chooser::FirstFile)
                .unwrap_or_else(|| first_in_use(&[&[USUAL_PLUGINS], &PODMAN_PLUGINS[..]].concat())),
        })
    }
}

/// Whether containerd or CRI-O runs.
pub fn has_cri_runtime() -> bool {
    [CONTAINERD, "/run/crio/crio.sock"]
        .iter()
        .any(|socket| Path::new(socket).exists())
}

/// What containerd's config says, if containerd runs.
fn from_containerd(keys: &[&str]) -> Vec<PathBuf> {
    if Path::new(CONTAINERD).exists() {
        toml_paths("/etc/containerd/config.toml", keys)
    } else {
        Vec::new()
    }
}

fn toml_paths(file: &str, keys: &[&str]) -> Vec<PathBuf> {
    paths_under(
        &text::read_file(file.as_ref())
            .ok()
            .flatten()
            .unwrap_or_default(),
        keys,
    )
}

/// The absolute paths that TOML gives to some keys, in any table, as a string or a list of them.
fn paths_under(toml: &str, keys: &[&str]) -> Vec<PathBuf> {
    let (mut paths, mut in_list) = (Vec::new(), false);
    for line in text::lines(toml).filter_map(|(_, line)| line.split('#').next()) {
        let value = line
            .split_once('=')
            .filter(|(key, _)| keys.contains(&key.trim()))
            .map(|(_, value)| value);
        let Some(value) = value.or(in_list.then_some(line)) else {
            continue;
        };
        in_list = (in_list || value.contains('[')) && !value.contains(']');
        paths.extend(
            value
                .split(['"', '\''])
                .filter(|part| part.starts_with('/'))
                .map(PathBuf::from),
        );
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_config_gives_one_directory_or_several() {
        let toml = "#bin_dir = '/old'\r\nbin_dir = ''\nroot = \"/var\"\nbin_dirs = [\n  \"/a\", # \"/no\"\n  '/b',\n]\nx = '/c'";
        assert_eq!(
            paths_under(toml, &["bin_dir", "bin_dirs"]),
            ["/a", "/b"].map(PathBuf::from)
        );
    }
}
