//! `cleat gc`.

use std::collections::HashSet;
use std::process::ExitCode;

use cleat_cni::Result;
use cleat_ipam::Life;
use serde_json::{Value, json};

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
type Verdict<'a> = (&'a Entry, &'static str);

impl Gc {
    pub fn run(&self) -> Result<ExitCode> {
        let before = Survey::take(&self.places);
        let orphans = before
            .look("the nftables rules", dead_orphans(&before.node))
            .unwrap_or_default();
        let orphans: Vec<String> = orphans.iter().map(ToString::to_string).collect();
        let (mut done, mut after) = (Ok(()), None);
        if !self.dry_run {
            done = super::logged("gc", &before.node, || {
                reclaim_dead(&before).and(reclaim_orphans(&before.node))
            });
            after = Some(Survey::take(&self.places));
        }
        let left = &after.as_ref().unwrap_or(&before).entries;
        let identity = |entry: &Entry| (entry.container.clone(), entry.addresses());
        let still_dead = left
            .iter()
            .filter(|entry| !self.dry_run && entry.reclaimable().is_some());
        let still_dead: HashSet<_> = still_dead.map(identity).collect();
        let dead = before
            .entries
            .iter()
            .filter_map(|entry| Some((entry, entry.reclaimable()?)));
        let (failed, reclaimed): (Vec<Verdict>, Vec<Verdict>) =
            dead.partition(|(entry, _)| still_dead.contains(&identity(entry)));
        let doubtful = left.iter().filter_map(|entry| match entry.life() {
            Life::Unknown(doubt) => Some((entry, doubt)),
            _ => None,
        });
        let busy = failed
            .iter()
            .map(|(entry, _)| (*entry, "it is dead, but could not be removed now"));
        self.report(
            &before,
            &reclaimed,
            &doubtful.chain(busy).collect::<Vec<_>>(),
            &orphans,
        );
        let saw_all = before.report_unseen();
        done.map(|()| {
            if saw_all && failed.is_empty() {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            }
        })
    }

    fn report(&self, survey: &Survey, reclaimed: &[Verdict], kept: &[Verdict], orphans: &[String]) {
        if self.json {
            let shaped = |verdicts: &[Verdict]| -> Value {
                let with_reason = |(entry, reason): &Verdict| {
                    let mut object = entry.to_json();
                    object["reason"] = (*reason).into();
                    object
                };
                verdicts.iter().map(with_reason).collect()
            };
            return output::document(json!({
                "dryRun": self.dry_run,
                "reclaimed": shaped(reclaimed),
                "kept": shaped(kept),
                "orphanedRules": orphans,
                "unseen": survey.unseen(),
            }));
        }
        let verb = if self.dry_run {
            "Would reclaim"
        } else {
            "Reclaimed"
        };
        for (entry, proof) in reclaimed {
            let part = if entry.life().is_dead() {
                ""
            } else {
                "the rules for "
            };
            say(format_args!("{verb} {part}{}: {proof}.", describe(entry)));
        }
        orphans
            .iter()
            .for_each(|tag| say(format_args!("{verb} the orphaned rules tagged {tag}.")));
        kept.iter()
            .for_each(|(entry, doubt)| say(format_args!("Kept {}: {doubt}.", describe(entry))));
        if !kept.is_empty() {
            say("If you know that a kept address is unused, free it with `cleat release ADDRESS`.");
        } else if reclaimed.is_empty() && orphans.is_empty() {
            say("Nothing to reclaim.");
        }
    }
}

fn describe(entry: &Entry) -> String {
    let network = if entry.network.is_empty() {
        String::new()
    } else {
        format!(" on {}", entry.network)
    };
    format!("{} ({}){network}", listed(entry.addresses()), entry.name())
}
