//! `cleat gc`.

use std::collections::HashSet;
use std::net::IpAddr;
use std::process::ExitCode;

use cleat_cni::Result;
use cleat_ipam::Life;
use serde_json::{Value, json};

use super::logged::logged;
use crate::doctor::{dead_orphans, reclaim_dead, reclaim_orphans};
use crate::output::{self, listed, say};
use crate::survey::{Entry, Places, Survey};

#[derive(clap::Args)]
pub struct Gc {
    /// Only say what would be reclaimed
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    places: Places,
}

/// An attachment, and why it went or stayed.
struct Verdict<'a> {
    entry: &'a Entry,
    reason: &'static str,
}

/// What a run did, or what a dry run would do.
#[derive(Default)]
struct Summary<'a> {
    reclaimed: Vec<Verdict<'a>>,
    /// Attachments that are not proved dead.
    doubtful: Vec<Verdict<'a>>,
    /// Dead attachments that are still there.
    failed: Vec<Verdict<'a>>,
    /// The tags of rules that belong to no attachment.
    orphans: Vec<String>,
}

impl Gc {
    pub fn run(&self) -> Result<ExitCode> {
        let before = Survey::take(&self.places);
        let orphans = before
            .look("the nftables rules", dead_orphans(&before.node))
            .unwrap_or_default();
        let mut result = Ok(());
        let mut after = None;
        if !self.dry_run {
            result = logged("gc", &before.node, || reclaim(&before));
            after = Some(Survey::take(&self.places));
        }

        let mut summary = Summary::compare(&before, after.as_ref());
        summary.orphans = orphans.iter().map(ToString::to_string).collect();
        if self.json {
            self.print_json(&before, &summary);
        } else {
            self.print_text(&summary);
        }
        let saw_all = before.report_unseen();
        result?;
        if saw_all && summary.failed.is_empty() {
            Ok(ExitCode::SUCCESS)
        } else {
            Ok(ExitCode::FAILURE)
        }
    }

    fn print_json(&self, survey: &Survey, summary: &Summary) {
        let reclaimed: Vec<Value> = summary.reclaimed.iter().map(Verdict::to_json).collect();
        let kept: Vec<Value> = summary.kept().into_iter().map(Verdict::to_json).collect();
        output::document(json!({
            "dryRun": self.dry_run,
            "reclaimed": reclaimed,
            "kept": kept,
            "orphanedRules": summary.orphans,
            "unseen": survey.unseen(),
        }));
    }

    fn print_text(&self, summary: &Summary) {
        let verb = if self.dry_run {
            "Would reclaim"
        } else {
            "Reclaimed"
        };
        for Verdict { entry, reason } in &summary.reclaimed {
            let part = if entry.life().is_dead() {
                ""
            } else {
                "the rules for "
            };
            say(format_args!("{verb} {part}{}: {reason}.", describe(entry)));
        }
        for tag in &summary.orphans {
            say(format_args!("{verb} the orphaned rules tagged {tag}."));
        }
        let kept = summary.kept();
        for Verdict { entry, reason } in &kept {
            say(format_args!("Kept {}: {reason}.", describe(entry)));
        }
        if !kept.is_empty() {
            say("If you know that a kept address is unused, free it with `cleat release ADDRESS`.");
        } else if summary.reclaimed.is_empty() && summary.orphans.is_empty() {
            say("Nothing to reclaim.");
        }
    }
}

/// Reclaims dead attachments and orphaned rules. A failure of the first does not stop the second.
fn reclaim(survey: &Survey) -> Result<()> {
    let attachments = reclaim_dead(survey);
    let rules = reclaim_orphans(&survey.node);
    attachments.and(rules)
}

impl<'a> Summary<'a> {
    /// Compares the node before and after reclaiming. A dry run has no survey from after.
    fn compare(before: &'a Survey, after: Option<&'a Survey>) -> Summary<'a> {
        let mut still_dead = HashSet::new();
        if let Some(after) = after {
            let dead = after
                .entries
                .iter()
                .filter(|entry| entry.reclaimable().is_some());
            still_dead.extend(dead.map(identity));
        }

        let mut summary = Summary::default();
        for entry in &before.entries {
            let Some(proof) = entry.reclaimable() else {
                continue;
            };
            if still_dead.contains(&identity(entry)) {
                let reason = "it is dead, but could not be removed now";
                summary.failed.push(Verdict { entry, reason });
            } else {
                summary.reclaimed.push(Verdict {
                    entry,
                    reason: proof,
                });
            }
        }
        for entry in &after.unwrap_or(before).entries {
            if let Life::Unknown(reason) = entry.life() {
                summary.doubtful.push(Verdict { entry, reason });
            }
        }
        summary
    }

    fn kept(&self) -> Vec<&Verdict<'a>> {
        self.doubtful.iter().chain(&self.failed).collect()
    }
}

impl Verdict<'_> {
    fn to_json(&self) -> Value {
        let mut object = self.entry.to_json();
        object["reason"] = self.reason.into();
        object
    }
}

/// What an attachment is recognised by in a later survey.
fn identity(entry: &Entry) -> (&str, Vec<IpAddr>) {
    (&entry.container, entry.addresses())
}

fn describe(entry: &Entry) -> String {
    let mut description = format!("{} ({})", listed(entry.addresses()), entry.name());
    if !entry.network.is_empty() {
        description += &format!(" on {}", entry.network);
    }
    description
}
