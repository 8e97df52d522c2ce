//! `cleat doctor`.

use std::process::ExitCode;

use cleat_cni::{Errors, Result};
use serde_json::{Value, json};

use super::logged::logged;
use crate::doctor::{self, Finding, Severity};
use crate::output::{self, Style, announce, counted, say};
use crate::probe::{Probe, Report, Verdict};
use crate::survey::{Places, Survey};

/// One repair can bring another to light, as when a dead pod's leaving frees its gateway.
const REPAIR_ROUNDS: usize = 3;
const EXIT_INCOMPLETE: u8 = 2;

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

#[derive(Clone, Copy)]
enum Status {
    Healthy,
    /// No problem was found, but part of the node could not be seen.
    Incomplete,
    Problems(usize),
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Status::Healthy => "healthy",
            Status::Incomplete => "incomplete",
            Status::Problems(_) => "problems",
        }
    }

    fn exit_code(self) -> ExitCode {
        match self {
            Status::Healthy => ExitCode::SUCCESS,
            Status::Incomplete => ExitCode::from(EXIT_INCOMPLETE),
            Status::Problems(_) => ExitCode::FAILURE,
        }
    }
}

/// All that one run of the doctor has to say.
struct Examination<'a> {
    survey: &'a Survey,
    repairs: Repairs,
    findings: Vec<Finding<'a>>,
    probe: Option<Report>,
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
        let probe = if self.probe.is_wanted() {
            survey.look("a probe's pod", self.probe.run(&survey))
        } else {
            None
        };
        let examination = Examination {
            survey: &survey,
            repairs,
            findings,
            probe,
        };
        if self.json {
            output::document(examination.to_json());
        } else {
            examination.print();
        }
        examination.status().exit_code()
    }

    fn repair(&self) -> Repairs {
        let mut repairs = Repairs::default();
        for _ in 0..REPAIR_ROUNDS {
            let survey = Survey::take(&self.places);
            let made_before = repairs.made.len();
            let result = logged("doctor --fix", &survey.node, || {
                let result = repair_findings(&survey);
                repairs.made.extend(survey.node.repairs());
                result
            });
            // Each round tries again what the one before could not do, so only the last failure counts.
            repairs.failed = match result {
                Ok(()) => Vec::new(),
                Err(error) => vec![error.message],
            };
            if repairs.made.len() == made_before {
                break;
            }
        }
        repairs
    }
}

/// Makes every repair that the findings offer, and goes on after an error.
fn repair_findings(survey: &Survey) -> Result<()> {
    let mut errors = Errors::default();
    for finding in &doctor::examine(survey) {
        if let Some(repair) = &finding.repair {
            errors.note(repair());
        }
    }
    errors.finish()
}

impl Examination<'_> {
    fn status(&self) -> Status {
        let mut problems = self
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Problem)
            .count();
        if self.probe.as_ref().is_some_and(Report::has_failed) {
            problems += 1;
        }
        if problems > 0 {
            Status::Problems(problems)
        } else if self.survey.unseen().is_empty() {
            Status::Healthy
        } else {
            Status::Incomplete
        }
    }

    fn to_json(&self) -> Value {
        let mut networks = Vec::new();
        for network in self.survey.in_effect() {
            networks.push(json!({
                "name": network.list.name,
                "list": network.list_file(),
                "attachments": self.survey.pods_of(network).count(),
            }));
        }
        let findings: Vec<Value> = self.findings.iter().map(Finding::to_json).collect();
        json!({
            "status": self.status().word(),
            "fingerprint": doctor::fingerprint(self.survey),
            "networks": networks,
            "findings": findings,
            "repairs": self.repairs.made,
            "failedRepairs": self.repairs.failed,
            "probe": self.probe,
            "unseen": self.survey.unseen(),
            "unchecked": self.survey.unchecked(),
        })
    }

    fn print(&self) {
        print_networks(self.survey);
        for repair in &self.repairs.made {
            announce(Style::Green, "FIXED", format_args!("  {repair}"));
        }
        for error in &self.repairs.failed {
            announce(Style::Red, "NOT FIXED", format_args!("  {error}"));
        }
        for finding in &self.findings {
            print_finding(finding);
        }
        if let Some(report) = &self.probe {
            print_probe(report);
        }
        if !self.findings.is_empty() || self.probe.is_some() {
            say("");
        }
        for unseen in self.survey.unseen() {
            say(format_args!("Could not see {unseen}"));
        }
        for unchecked in self.survey.unchecked() {
            say(format_args!("Not checked: {unchecked}"));
        }
        self.print_status();
    }

    fn print_status(&self) {
        match self.status() {
            Status::Healthy => announce(Style::Green, "Healthy.", ""),
            Status::Incomplete => announce(
                Style::Yellow,
                "Incomplete.",
                " No problem was found in what could be seen.",
            ),
            Status::Problems(count) => {
                let problems = format!("{}.", counted(count, "problem"));
                let fixable = self
                    .findings
                    .iter()
                    .filter(|finding| finding.repair.is_some());
                let offer = match fixable.count() {
                    0 => String::new(),
                    count => format!(" `cleat doctor --fix` repairs {count}."),
                };
                announce(Style::Red, &problems, offer);
            }
        }
    }
}

fn print_networks(survey: &Survey) {
    for network in survey.in_effect() {
        let name = &network.list.name;
        let file = network.list_file().unwrap_or("no list on disk".into());
        let pods = counted(survey.pods_of(network).count(), "attachment");
        say(format_args!("Network {name} ({file}): {pods}"));
    }
    let fingerprint = doctor::fingerprint(survey);
    say(format_args!("Config fingerprint: {fingerprint}"));
}

fn print_finding(finding: &Finding) {
    let style = match finding.severity {
        Severity::Problem => Style::Red,
        Severity::Note => Style::Yellow,
    };
    let severity = finding.severity.word().to_uppercase();
    say("");
    announce(
        style,
        &severity,
        format_args!("  {} [{}]", finding.what, finding.check),
    );
    say(format_args!("  Evidence: {}", finding.evidence));
    say(format_args!("  Affected: {}", finding.affected));
    say(format_args!("  Remedy:   {}", finding.remedy));
}

fn print_probe(report: &Report) {
    say("");
    say(format_args!("Probe of {}:", report.network));
    for step in &report.steps {
        let rest = format!(" {}: {}", step.step, step.detail);
        match step.result {
            Verdict::Passed => announce(Style::Green, "  ok     ", rest),
            Verdict::Skipped => announce(Style::Yellow, "  skipped", rest),
            Verdict::Failed => announce(Style::Red, "  FAILED ", rest),
        }
    }
}
