//! A program that runs on the node, and its command line.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cleat_net::namespace;

#[derive(Default)]
pub struct Process {
    /// Its directory in /proc.
    directory: PathBuf,
    words: Vec<PathBuf>,
}

impl Process {
    /// One in the node's network namespace. One in another belongs to a node that is a container.
    pub fn named(wanted: &str) -> Option<Process> {
        let own = fs::read_link("/proc/thread-self/ns/net").ok();
        let mut processes = namespace::processes().ok()?.into_iter();
        let directory = processes.find(|directory| {
            let name = fs::read_to_string(directory.join("comm")).unwrap_or_default();
            name.trim_end() == wanted && fs::read_link(directory.join("ns/net")).ok() == own
        })?;
        let line = fs::read(directory.join("cmdline")).unwrap_or_default();
        let words = line.split(|byte| *byte == 0);
        Some(Process {
            words: words.map(|word| OsStr::from_bytes(word).into()).collect(),
            directory,
        })
    }

    /// The values of an option that has these names, as `--name VALUE` or `--name=VALUE`.
    pub(super) fn paths_after(&self, names: &[&str]) -> Vec<PathBuf> {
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
