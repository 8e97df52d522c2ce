//! `cleat doctor`.

use std::process::ExitCode;

use cleat_cni::Errors;
use serde_json::{Value, json};

use crate::doctor::{self, Finding, Severity};
use crate::output::{self, Style, announce, counted, say};
use crate::probe::{Probe, Report, Verdict};
use crate::survey::{Places, Survey};

/// One repair can bring another to light, as when a dead pod's leaving frees its gateway.
const REPAIR_ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Doctor {
    /// Repair what is Cleat's. Running pods are not disturbed
    #[arg(long)]
    fix: bool,
    #[command(flatten)]
    probe: Probe,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    places: Places,
}

#[derive(Default)]
struct Repairs {
    made: Vec<String>,
    failed: Vec<String>,
}

impl Doctor {
    pub fn run(&self) -> ExitCode {
        let repairs = if self.fix {
            self.repair()
        } else {
            Repairs::default()
        };
        let survey = Survey::take(&self.places);
        let findings = doctor::examine(&survey);
        let probe = self
            .probe
            .is_wanted()
            .then(|| survey.look("a probe's pod", self.probe.run(&survey)))
            .flatten();
        let problems = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Problem)
            .count()
            + usize::from(probe.as_ref().is_some_and(Report::has_failed));
        let (status, code) = match (problems, survey.unseen().len()) {
            (0, 0) => ("healthy", 0),
            (0, _) => ("incomplete", 2),
            _ => ("problems", 1),
        };
        if self.json {
            let networks = survey.in_effect().map(|network| {
                let pods = survey.pods_of(network).count();
                json!({ "name": network.list.name, "list": network.file.to_string_lossy(), "attachments": pods })
            });
            output::document(json!({
                "status": status,
                "fingerprint": doctor::fingerprint(&survey),
                "networks": networks.collect::<Value>(),
                "findings": findings.iter().map(Finding::to_json).collect::<Value>(),
                "repairs": repairs.made,
                "failedRepairs": repairs.failed,
                "probe": probe,
                "unseen": survey.unseen(),
            }));
        } else {
            print_report(&survey, &repairs, &findings, probe.as_ref());
            print_verdict(&survey, &findings, problems);
        }
        ExitCode::from(code)
    }

    fn repair(&self) -> Repairs {
        let mut repairs = Repairs::default();
        for _ in 0..REPAIR_ROUNDS {
            let (survey, before) = (Survey::take(&self.places), repairs.made.len());
            let done = super::logged("doctor --fix", &survey.node, || {
                let mut errors = Errors::default();
                for repair in doctor::examine(&survey)
                    .iter()
                    .filter_map(|finding| finding.repair.as_ref())
                {
                    errors.note(repair());
                }
                repairs.made.extend(survey.node.repairs());
                errors.finish()
            });
            repairs.failed = done.err().map(|error| error.message).into_iter().collect();
            if repairs.made.len() == before {
                break;
            }
        }
        repairs
    }
}

fn print_report(survey: &Survey, repairs: &Repairs, findings: &[Finding], probe: Option<&Report>) {
    for network in survey.in_effect() {
        let pods = counted(survey.pods_of(network).count(), "attachment");
        say(format_args!(
            "Network {} ({}): {pods}",
            network.list.name,
            network.file.display()
        ));
    }
    say(format_args!(
        "Config fingerprint: {}",
        doctor::fingerprint(survey)
    ));
    repairs
        .made
        .iter()
        .for_each(|repair| announce(Style::Green, "FIXED", format_args!("  {repair}")));
    repairs
        .failed
        .iter()
        .for_each(|error| announce(Style::Red, "NOT FIXED", format_args!("  {error}")));
    for finding in findings {
        let style = if finding.severity == Severity::Problem {
            Style::Red
        } else {
            Style::Yellow
        };
        say("");
        announce(
            style,
            &finding.severity.word().to_uppercase(),
            format_args!("  {} [{}]", finding.what, finding.check),
        );
        say(format_args!("  Evidence: {}", finding.evidence));
        say(format_args!("  Affected: {}", finding.affected));
        say(format_args!("  Remedy:   {}", finding.remedy));
    }
    if let Some(report) = probe {
        say("");
        say(format_args!("Probe of {}:", report.network));
        for step in &report.steps {
            let (style, word) = match step.result {
                Verdict::Passed => (Style::Green, "  ok     "),
                Verdict::Skipped => (Style::Yellow, "  skipped"),
                Verdict::Failed => (Style::Red, "  FAILED "),
            };
            announce(style, word, format_args!(" {}: {}", step.step, step.detail));
        }
    }
    if !findings.is_empty() || probe.is_some() {
        say("");
    }
}

fn print_verdict(survey: &Survey, findings: &[Finding], problems: usize) {
    survey
        .unseen()
        .iter()
        .for_each(|unseen| say(format_args!("Could not see {unseen}")));
    let fixable = findings
        .iter()
        .filter(|finding| finding.repair.is_some())
        .count();
    let offer = if fixable == 0 {
        String::new()
    } else {
        format!(" `cleat doctor --fix` repairs {fixable}.")
    };
    match (problems, survey.unseen().is_empty()) {
        (0, true) => announce(Style::Green, "Healthy.", ""),
        (0, false) => announce(
            Style::Yellow,
            "Incomplete.",
            " No problem was found in what could be seen.",
        ),
        _ => announce(
            Style::Red,
            &format!("{}.", counted(problems, "problem")),
            offer,
        ),
    }
}
