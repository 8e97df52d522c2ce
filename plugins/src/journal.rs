//! The log: one line of JSON for each call that changed something or failed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cleat_cni::{Call, Cidr, Error, Outcome, Result, text};
use serde::{Deserialize, Serialize};

use crate::Node;

const DIRECTORY: &str = "/var/log/cleat";
pub const FILE: &str = "/var/log/cleat/calls.log";
/// Where a full log goes, in place of the one before it.
pub const OLDER_FILE: &str = "/var/log/cleat/calls.log.1";
const FULL: u64 = 2 << 20;
const LONGEST_TEXT: usize = 1000;
const MOST_ITEMS: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub format: u32,
    /// Milliseconds since 1970.
    pub time: u64,
    pub plugin: String,
    pub verb: String,
    pub network: String,
    pub container: String,
    pub ifname: String,
    pub pod: Option<String>,
    pub addresses: Vec<Cidr>,
    /// 0 for success.
    pub code: u32,
    pub error: Option<String>,
    pub microseconds: u64,
    pub repairs: Vec<String>,
}

/// Logs a plugin's call. A log that cannot be written fails nothing.
pub fn record(
    node: &Node,
    plugin: &str,
    call: Option<&Call>,
    result: &Result<Option<Outcome>>,
    took: Duration,
) {
    let mut entry = Entry {
        plugin: plugin.into(),
        ..Entry::default()
    };
    if let Some(call) = call {
        (entry.verb, entry.network, entry.pod) = (
            call.env.verb.as_str().into(),
            call.network.to_string(),
            call.env.args.pod(),
        );
        if let Some((container, ifname)) = &call.env.interface {
            (entry.container, entry.ifname) = (container.to_string(), ifname.to_string());
        }
    }
    let ips = result.iter().flatten().flat_map(|outcome| &outcome.ips);
    entry.addresses = ips.take(MOST_ITEMS).map(|ip| ip.address).collect();
    complete(node, entry, result.as_ref().err(), took);
}

/// Logs an operator's command in the same way.
pub fn record_command(node: &Node, command: &str, result: &Result<()>, took: Duration) {
    let entry = Entry {
        plugin: "cleat".into(),
        verb: command.into(),
        ..Entry::default()
    };
    complete(node, entry, result.as_ref().err(), took);
}

fn complete(node: &Node, entry: Entry, error: Option<&Error>, took: Duration) {
    let mut repairs = node.repairs();
    if !node.settings.log || (error.is_none() && repairs.is_empty() && !node.has_changed()) {
        return;
    }
    if repairs.len() > MOST_ITEMS {
        let more = repairs.split_off(MOST_ITEMS).len();
        repairs.push(format!("and {more} more"));
    }
    let cut = |text: &String| text.chars().take(LONGEST_TEXT).collect();
    let _ = append(&Entry {
        format: 1,
        time: SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |time| time.as_millis() as u64),
        code: error.map_or(0, |error| error.code.0),
        error: error.map(|error| cut(&error.message)),
        microseconds: took.as_micros() as u64,
        repairs: repairs.iter().map(cut).collect(),
        ..entry
    });
}

fn append(entry: &Entry) -> io::Result<()> {
    // Non-blocking, so that a FIFO in the log's place cannot hang a call.
    let open = || {
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o640)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(FILE)
    };
    let mut file = open().or_else(|_| fs::create_dir_all(DIRECTORY).and_then(|()| open()))?;
    file.write_all((serde_json::to_string(entry)? + "\n").as_bytes())?;
    rotate(&file)
}

fn rotate(file: &File) -> io::Result<()> {
    let ours = file.metadata()?;
    // Of several callers that find it full, one moves it.
    if ours.len() > FULL && file.try_lock().is_ok() && fs::metadata(FILE)?.ino() == ours.ino() {
        fs::rename(FILE, OLDER_FILE)?;
    }
    Ok(())
}

/// The entries, oldest first. A line that a full disk cut short is left out.
pub fn read() -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for file in [OLDER_FILE, FILE] {
        let contents = text::read_file(file.as_ref())?.unwrap_or_default();
        entries.extend(
            contents
                .lines()
                .filter_map(|line| serde_json::from_str::<Entry>(line).ok()),
        );
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        let saved = concat!(
            r#"{"format":1,"time":5,"plugin":"bridge","verb":"ADD","network":"n","container":"c","ifname":"eth0","#,
            r#""pod":"a/b","addresses":["10.1.0.2/24"],"code":7,"error":"e","microseconds":9,"repairs":["r"]}"#
        );
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<super::Entry>(saved).unwrap()).unwrap(),
            saved
        );
    }
}
