//! The log: one line of JSON for each call that changed something or failed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cleat_cni::{Call, Cidr, Error, Outcome, Result, text};
use serde::{Deserialize, Serialize};

use super::context::Node;

const DIRECTORY: &str = "/var/log/cleat";
pub const FILE: &str = "/var/log/cleat/calls.log";
/// Where a full log goes, in place of the one before it.
pub const OLDER_FILE: &str = "/var/log/cleat/calls.log.1";
const FORMAT: u32 = 1;
/// A log of more bytes than this is full.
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

/// Logs a plugin's call. `call` is `None` if the call could not be read.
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
        entry.verb = call.env.verb.as_str().into();
        entry.network = call.network.to_string();
        entry.pod = call.env.args.name();
        if let Some((container, ifname)) = &call.env.interface {
            entry.container = container.to_string();
            entry.ifname = ifname.to_string();
        }
    }
    if let Ok(Some(outcome)) = result {
        let ips = outcome.ips.iter().take(MOST_ITEMS);
        entry.addresses = ips.map(|ip| ip.address).collect();
    }
    complete_and_append(node, entry, result.as_ref().err(), took);
}

/// Logs an operator's command in the same way.
pub fn record_command(node: &Node, command: &str, result: &Result<()>, took: Duration) {
    let entry = Entry {
        plugin: "cleat".into(),
        verb: command.into(),
        ..Entry::default()
    };
    complete_and_append(node, entry, result.as_ref().err(), took);
}

fn complete_and_append(node: &Node, mut entry: Entry, error: Option<&Error>, took: Duration) {
    let mut repairs = node.repairs();
    let did_nothing = error.is_none() && repairs.is_empty() && !node.has_changed();
    if did_nothing || !node.settings.log {
        return;
    }
    if repairs.len() > MOST_ITEMS {
        let more = repairs.split_off(MOST_ITEMS).len();
        repairs.push(format!("and {more} more"));
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    entry.format = FORMAT;
    entry.time = now.unwrap_or_default().as_millis() as u64;
    entry.microseconds = took.as_micros() as u64;
    entry.repairs = repairs.iter().map(|repair| shortened(repair)).collect();
    if let Some(error) = error {
        entry.code = error.code.0;
        entry.error = Some(shortened(&error.message));
    }
    // A log that cannot be written fails nothing.
    let _ = append(&entry);
}

fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

fn append(entry: &Entry) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o640);
    // Otherwise a FIFO in the log's place would hang the call.
    options.custom_flags(nix::libc::O_NONBLOCK);
    let mut file = match options.open(FILE) {
        Ok(file) => file,
        Err(_) => {
            fs::create_dir_all(DIRECTORY)?;
            options.open(FILE)?
        }
    };
    let line = serde_json::to_string(entry)? + "\n";
    file.write_all(line.as_bytes())?;
    rotate_if_full(&file)
}

fn rotate_if_full(file: &File) -> io::Result<()> {
    let written = file.metadata()?;
    if written.len() <= FULL {
        return Ok(());
    }
    // Of several callers that find the log full, only one moves it.
    if file.try_lock().is_ok() && fs::metadata(FILE)?.ino() == written.ino() {
        fs::rename(FILE, OLDER_FILE)?;
    }
    Ok(())
}

/// The entries, oldest first. A line that a full disk cut short is left out.
pub fn read() -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for file in [OLDER_FILE, FILE] {
        let contents = text::read_file(file.as_ref())?.unwrap_or_default();
        for line in contents.lines() {
            if let Ok(entry) = serde_json::from_str(line) {
                entries.push(entry);
            }
        }
    }
    Ok(entries)
}

/// Reads the log as it grows, also across its moves to [`OLDER_FILE`].
#[derive(Default)]
pub struct Follower {
    file: Option<File>,
    /// The start of a line whose end has not been written yet.
    unfinished: Vec<u8>,
}

impl Follower {
    /// Starts before the oldest entry.
    pub fn new() -> Follower {
        Follower {
            file: text::open(OLDER_FILE.as_ref()).ok(),
            unfinished: Vec::new(),
        }
    }

    /// The entries that have come since the last call.
    pub fn news(&mut self) -> Result<Vec<Entry>> {
        // Opened first, so that nothing is lost if the log moves meanwhile.
        let current = text::open(FILE.as_ref()).ok();
        self.read_on()?;
        let inode = |file: &Option<File>| Some(file.as_ref()?.metadata().ok()?.ino());
        if current.is_some() && inode(&current) != inode(&self.file) {
            self.file = current;
            self.read_on()?;
        }
        let end = self.unfinished.iter().rposition(|byte| *byte == b'\n');
        let whole: Vec<u8> = self
            .unfinished
            .drain(..end.map_or(0, |end| end + 1))
            .collect();
        let lines = whole.split(|byte| *byte == b'\n');
        Ok(lines
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect())
    }

    fn read_on(&mut self) -> Result<()> {
        let Some(file) = &mut self.file else {
            return Ok(());
        };
        // Someone may have emptied it.
        if file.stream_position()? > file.metadata()?.len() {
            file.rewind()?;
        }
        file.take(2 * FULL).read_to_end(&mut self.unfinished)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Entry;

    #[test]
    fn format_1_opens_whole() {
        let saved = concat!(
            r#"{"format":1,"time":5,"plugin":"bridge","verb":"ADD","network":"n","#,
            r#""container":"c","ifname":"eth0","pod":"a/b","addresses":["10.1.0.2/24"],"#,
            r#""code":7,"error":"e","microseconds":9,"repairs":["r"]}"#
        );
        let entry: Entry = serde_json::from_str(saved).unwrap();
        assert_eq!(serde_json::to_string(&entry).unwrap(), saved);
    }
}
