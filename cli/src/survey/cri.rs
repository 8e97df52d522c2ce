//! The directories of containerd and CRI-O, from their command lines and their configs.

use std::path::{Path, PathBuf};

use cleat_ipam::files;

use super::process::Process;
use super::runtime_config;

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
const CRIO_SOCKET: &str = "/run/crio/crio.sock";
const CRIO_CONFIG: &str = "/etc/crio/crio.conf";
const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d";

/// What the node's runtimes for Kubernetes have been told. An empty list stands for the default.
#[derive(Default)]
pub struct Cri {
    pub is_running: bool,
    pub lists: Vec<PathBuf>,
    pub plugins: Vec<PathBuf>,
}

impl Cri {
    pub fn find() -> Cri {
        let mut cri = Cri::default();
        // Docker has a containerd too, which a node with CRI-O does not use for pods.
        if let Some(crio) = running("crio", CRIO_SOCKET) {
            cri.read_crio(&crio);
        } else if let Some(containerd) = running("containerd", CONTAINERD_SOCKET) {
            cri.read_containerd(&containerd);
        }
        cri
    }

    fn read_containerd(&mut self, process: &Process) {
        self.is_running = true;
        let given = process.paths_after(&["-c", "--config", "-config"]).pop();
        let config = given.unwrap_or(CONTAINERD_CONFIG.into());
        let mut files = vec![config.clone()];
        for pattern in runtime_config::paths(&config, &["imports"]) {
            files.extend(matching(&pattern));
        }
        self.lists = last_to_give(&files, &["conf_dir"]);
        self.plugins = last_to_give(&files, &["bin_dir", "bin_dirs"]);
    }

    fn read_crio(&mut self, process: &Process) {
        self.is_running = true;
        let config = process.paths_after(&["-c", "--config"]).pop();
        let drop_ins = process.paths_after(&["-d", "--config-dir"]).pop();
        let mut files = vec![config.unwrap_or(CRIO_CONFIG.into())];
        files.extend(matching(
            &drop_ins.unwrap_or(CRIO_DROP_INS.into()).join("*"),
        ));

        self.lists = process.paths_after(&["--cni-config-dir"]);
        if self.lists.is_empty() {
            self.lists = last_to_give(&files, &["network_dir"]);
        }
        self.plugins = process.paths_after(&["--cni-plugin-dir"]);
        if self.plugins.is_empty() {
            self.plugins = last_to_give(&files, &["plugin_dirs"]);
        }
    }
}

/// A runtime whose socket is there, and whose process cannot be seen, counts as one with no options.
fn running(name: &str, socket: &str) -> Option<Process> {
    Process::named(name).or_else(|| Path::new(socket).exists().then(Process::default))
}

/// A later file overrides an earlier one.
fn last_to_give(files: &[PathBuf], keys: &[&str]) -> Vec<PathBuf> {
    let mut answers = files
        .iter()
        .rev()
        .map(|file| runtime_config::paths(file, keys));
    answers.find(|paths| !paths.is_empty()).unwrap_or_default()
}

/// The files, in order, that a path stands for whose name may have one `*`.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let (Some((start, end)), Some(directory)) = (name.split_once('*'), pattern.parent()) else {
        return vec![pattern.into()];
    };
    let mut names = files::names(directory).unwrap_or_default();
    names.retain(|name| name.starts_with(start) && name.ends_with(end));
    names.sort();
    names.iter().map(|name| directory.join(name)).collect()
}
