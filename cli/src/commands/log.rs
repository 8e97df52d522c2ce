//! `cleat log`.

use std::time::{Duration, UNIX_EPOCH};

use cleat_cni::Result;
use cleat_engine::node::journal::{self, Entry};
use serde_json::json;

use super::owner_filter::OwnerFilter;
use crate::output::{self, Style, Table, listed, say};

/// The last millisecond of the year 9999, after which a time cannot be written.
const LATEST: u64 = 253_402_300_799_999;
const MICROSECONDS_PER_MILLISECOND: f64 = 1000.0;

#[derive(clap::Args)]
pub struct Log {
    /// Only the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    /// Only calls that failed
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    owner: OwnerFilter,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Log {
    pub fn run(&self) -> Result<()> {
        let mut entries = journal::read()?;
        entries.retain(|entry| self.shows(entry));
        if let Some(lines) = self.lines {
            let surplus = entries.len().saturating_sub(lines);
            entries.drain(..surplus);
        }
        if self.json {
            output::document(json!({ "entries": entries }));
        } else if entries.is_empty() {
            say(format_args!("No such call is logged in {}.", journal::FILE));
        } else {
            print_table(&entries);
        }
        Ok(())
    }

    fn shows(&self, entry: &Entry) -> bool {
        if self.failed && !has_failed(entry) {
            return false;
        }
        self.owner.passes(entry.pod.as_deref(), &entry.container)
    }
}

fn has_failed(entry: &Entry) -> bool {
    entry.code != 0
}

fn print_table(entries: &[Entry]) {
    let mut table = Table::new(["TIME", "VERB", "PLUGIN", "NETWORK", "POD", "TOOK", "RESULT"]);
    for entry in entries {
        let style = if has_failed(entry) {
            Some(Style::Red)
        } else {
            None
        };
        table.row(cells(entry), style);
    }
    table.print();
}

fn cells(entry: &Entry) -> [String; 7] {
    let time = UNIX_EPOCH + Duration::from_millis(entry.time.min(LATEST));
    let pod = match &entry.pod {
        Some(pod) => pod.clone(),
        None => format!("{:.12}", entry.container),
    };
    let milliseconds = entry.microseconds as f64 / MICROSECONDS_PER_MILLISECOND;
    let mut result = match &entry.error {
        Some(error) => format!("error {}: {error}", entry.code),
        None => format!("ok {}", listed(&entry.addresses)).trim_end().into(),
    };
    for repair in &entry.repairs {
        result += &format!("; {repair}");
    }
    [
        humantime::format_rfc3339_millis(time).to_string(),
        entry.verb.clone(),
        entry.plugin.clone(),
        entry.network.clone(),
        pod,
        format!("{milliseconds:.1} ms"),
        result,
    ]
}
