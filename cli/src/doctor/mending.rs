//! Making the repairs that the findings offer, and looking again.

use std::time::Instant;

use cleat_cni::Errors;
use cleat_engine::node::journal;
use serde::{Deserialize, Serialize};

use super::examine::examine;
use super::finding::{Finding, Findings};
use crate::survey::{Places, Survey};

/// One repair can bring another to light, as when a dead pod's leaving frees its gateway.
const ROUNDS: usize = 3;

/// What came of one finding's repair.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub check: String,
    /// See [`Finding::identity`].
    pub identity: String,
    pub made: Vec<String>,
    pub failure: Option<String>,
}

/// Repairs the findings that `may_repair` accepts, and logs that as `command`. `report` gets the node
/// as it is after that.
pub fn mend<T>(
    places: &Places,
    command: &str,
    may_repair: impl Fn(&Finding) -> bool,
    report: impl for<'a> FnOnce(&'a Survey, Findings<'a>, Vec<Attempt>) -> T,
) -> T {
    let mut attempts: Vec<Attempt> = Vec::new();
    let mut rounds_left = ROUNDS;
    loop {
        let survey = Survey::take(places);
        let mut findings = examine(&survey);
        if !findings.is_empty() && survey.has_missed_a_change() {
            keep_the_lasting(places, &mut findings);
        }
        let mut wanted: Vec<&Finding> = findings.iter().collect();
        wanted.retain(|finding| finding.repair.is_some() && may_repair(finding));
        if wanted.is_empty() {
            // A failure does not count if its fault has gone.
            attempts.iter_mut().for_each(|it| it.failure = None);
        }
        if wanted.is_empty() || rounds_left == 0 {
            return report(&survey, findings, attempts);
        }
        // Each round tries again what the one before could not do, so only the last failure counts.
        attempts.iter_mut().for_each(|it| it.failure = None);
        attempts.extend(repair_all(&survey, command, &wanted));
        let has_helped = !survey.node.repairs().is_empty();
        rounds_left = if has_helped { rounds_left - 1 } else { 0 };
    }
}

/// A pod that came or went during the examination can look like a fault. A real one is found again.
fn keep_the_lasting(places: &Places, findings: &mut Findings) {
    let second_survey = Survey::take(places);
    let again = examine(&second_survey);
    if second_survey.unseen().is_empty() {
        findings.retain(|finding| again.iter().any(|it| it.check == finding.check));
    }
}

fn repair_all(survey: &Survey, command: &str, findings: &[&Finding]) -> Vec<Attempt> {
    let started = Instant::now();
    let mut errors = Errors::default();
    let mut attempts = Vec::new();
    for finding in findings {
        let Some(repair) = &finding.repair else {
            continue;
        };
        let made_before = survey.node.repairs().len();
        let result = repair();
        attempts.push(Attempt {
            check: finding.check.into(),
            identity: finding.identity(),
            made: survey.node.repairs().split_off(made_before),
            failure: result.as_ref().err().map(|error| error.message.clone()),
        });
        errors.note(result);
    }
    journal::record_command(&survey.node, command, &errors.finish(), started.elapsed());
    attempts
}
