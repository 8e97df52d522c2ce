//! The directories of containerd and CRI-O, from their command lines and their configs.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cleat_ipam::files;
use cleat_net::namespace;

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
        let processes = Process::of_this_node();
        let mut cri = Cri::default();
        // Docker has a containerd too, which a node with CRI-O does not use for pods.
        if let Some(crio) = Process::named(&processes, "crio", CRIO_SOCKET) {
            cri.read_crio(crio);
        } else if let Some(containerd) = Process::named(&processes, "containerd", CONTAINERD_SOCKET)
        {
            cri.read_containerd(containerd);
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

struct Process {
    /// Its directory in /proc.
    directory: PathBuf,
    name: String,
    words: Vec<PathBuf>,
}

/// Stands for a runtime whose socket is there, and whose process cannot be seen.
static UNSEEN: Process = Process {
    directory: PathBuf::new(),
    name: String::new(),
    words: Vec::new(),
};

impl Process {
    /// The runtimes in the node's network namespace. One in another belongs to a node that is a container.
    fn of_this_node() -> Vec<Process> {
        let own = fs::read_link("/proc/thread-self/ns/net").ok();
        let mut processes = Vec::new();
        for directory in namespace::processes().unwrap_or_default() {
            let name = fs::read_to_string(directory.join("comm")).unwrap_or_default();
            let name = name.trim_end();
            if !["containerd", "crio"].contains(&name)
                || fs::read_link(directory.join("ns/net")).ok() != own
            {
                continue;
            }
            let line = fs::read(directory.join("cmdline")).unwrap_or_default();
            let words = line.split(|byte| *byte == 0);
            processes.push(Process {
                name: name.into(),
                words: words.map(|word| OsStr::from_bytes(word).into()).collect(),
                directory,
            });
        }
        processes
    }

    fn named<'a>(processes: &'a [Process], name: &str, socket: &str) -> Option<&'a Process> {
        let found = processes.iter().find(|process| process.name == name);
        found.or(Path::new(socket).exists().then_some(&UNSEEN))
    }

    /// The values of an option that has these names, as `--name VALUE` or `--name=VALUE`.
    fn paths_after(&self, names: &[&str]) -> Vec<PathBuf> {
        let mut values: Vec<PathBuf> = Vec::new();
        let mut words = self.words.iter();
        while let Some(word) = words.next() {
            let word = word.to_string_lossy();
            if names.contains(&&*word) {
                values.extend(words.next().cloned());
            } else if let Some((name, value)) = word.split_once('=')
                && names.contains(&name)
            {
                values.push(value.into());
            }
        }
        let working_directory = fs::read_link(self.directory.join("cwd")).unwrap_or_default();
        values
            .iter()
            .map(|value| working_directory.join(value))
            .collect()
    }
}
