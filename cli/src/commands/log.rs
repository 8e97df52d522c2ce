//! `cleat log`.

use std::time::{Duration, UNIX_EPOCH};

use cleat_cni::Result;
use cleat_plugins::journal::{self, Entry};
use serde_json::json;

use crate::output::{self, Style, Table, listed, say};

/// The last millisecond of the year 9999, after which a time cannot be written.
const LATEST: u64 = 253_402_300_799_999;

#[derive(clap::Args)]
pub struct Log {
    /// Only the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    /// Only calls that failed
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    owner: super::OwnerFilter,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Log {
    pub fn run(&self) -> Result<()> {
        let mut entries = journal::read()?;
        entries.retain(|entry| {
            (!self.failed || entry.code != 0)
                && self.owner.passes(entry.pod.as_deref(), &entry.container)
        });
        let entries = &entries[self
            .lines
            .map_or(0, |lines| entries.len().saturating_sub(lines))..];
        if self.json {
            output::document(json!({ "entries": entries }));
        } else if entries.is_empty() {
            say(format_args!("No such call is logged in {}.", journal::FILE));
        } else {
            let mut table =
                Table::new(["TIME", "VERB", "PLUGIN", "NETWORK", "POD", "TOOK", "RESULT"]);
            entries
                .iter()
                .for_each(|entry| table.row(cells(entry), (entry.code != 0).then_some(Style::Red)));
            table.print();
        }
        Ok(())
    }
}

fn cells(entry: &Entry) -> [String; 7] {
    let result = match &entry.error {
        Some(error) => format!("error {}: {error}", entry.code),
        None => format!("ok {}", listed(&entry.addresses)).trim_end().into(),
    };
    [
        humantime::format_rfc3339_millis(
            UNIX_EPOCH + Duration::from_millis(entry.time.min(LATEST)),
        )
        .to_string(),
        entry.verb.clone(),
        entry.plugin.clone(),
        entry.network.clone(),
        entry
            .pod
            .clone()
            .unwrap_or_else(|| format!("{:.12}", entry.container)),
        format!("{:.1} ms", entry.microseconds as f64 / 1000.0),
        [&[result], &entry.repairs[..]].concat().join("; "),
    ]
}
