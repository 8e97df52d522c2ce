//! `cleat log`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cleat_cni::Result;
use cleat_engine::node::journal::{self, Entry, Follower};
use serde_json::json;

use super::owner_filter::OwnerFilter;
use crate::output::{self, Style, Table, listed, say};

/// The last millisecond of the year 9999, after which a time cannot be written.
const LATEST: u64 = 253_402_300_799_999;
const MICROSECONDS_PER_MILLISECOND: f64 = 1000.0;
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Log {
    /// Only the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    /// Only calls that failed
    #[arg(long)]
    failed: bool,
    /// Only those of this last stretch of time, such as 30s or 1h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Go on to show new calls as they come. With --json, each is one line
    #[arg(short = 'f', long)]
    follow: bool,
    #[command(flatten)]
    owner: OwnerFilter,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Log {
    pub fn run(&self) -> Result<()> {
        // This also reports a log that cannot be read.
        let all = journal::read()?;
        if self.follow {
            return self.keep_printing();
        }
        let entries = self.last_of(all);
        if self.json {
            output::document(json!({ "entries": entries }));
        } else if entries.is_empty() {
            say(format_args!("No such call is logged in {}.", journal::FILE));
        } else {
            print_table(&entries);
        }
        Ok(())
    }

    fn last_of(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        entries.retain(|entry| self.shows(entry));
        if let Some(start) = self
            .since
            .and_then(|since| SystemTime::now().checked_sub(since))
        {
            entries.retain(|entry| time_of(entry) >= start);
        }
        if let Some(lines) = self.lines {
            let surplus = entries.len().saturating_sub(lines);
            entries.drain(..surplus);
        }
        entries
    }

    /// Ends when nobody reads the output any more.
    fn keep_printing(&self) -> Result<()> {
        let mut follower = Follower::new();
        let mut entries = self.last_of(follower.news()?);
        loop {
            for entry in &entries {
                if self.json {
                    output::json_line(&json!(entry));
                } else {
                    say(cells(entry).join("  "));
                }
            }
            if output::await_end_of_reader(BETWEEN_LOOKS) {
                return Ok(());
            }
            entries = follower.news()?;
            entries.retain(|entry| self.shows(entry));
        }
    }

    fn shows(&self, entry: &Entry) -> bool {
        if self.failed && !has_failed(entry) {
            return false;
        }
        self.owner.passes(entry.pod.as_deref(), &entry.container)
    }
}

fn time_of(entry: &Entry) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(entry.time.min(LATEST))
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
        humantime::format_rfc3339_millis(time_of(entry)).to_string(),
        entry.verb.clone(),
        entry.plugin.clone(),
        entry.network.clone(),
        pod,
        format!("{milliseconds:.1} ms"),
        result,
    ]
}
