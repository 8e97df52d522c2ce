//! `cleat doctor`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::exit::EXIT_INCOMPLETE;
use crate::bundle;
use crate::doctor::{self, Attempt, Finding, Severity};
use crate::output::{self, Style, announce, counted, say};
use crate::probe::{Probe, Report, Verdict};
use crate::survey::{Places, Survey};

#[derive(clap::Args)]
pub struct Doctor {
    /// Repair what is Cleat's. Running pods are not disturbed
    #[arg(long)]
    fix: bool,
    #[command(flatten)]
    probe: Probe,
    /// Also write an archive for a bug report, as tar in gzip. With -, print only that
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    places: Places,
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
    attempts: Vec<Attempt>,
    findings: Vec<Finding<'a>>,
    probe: Option<Report>,
}

impl Doctor {
    pub fn run(&self) -> ExitCode {
        doctor::mend(
            &self.places,
            "doctor --fix",
            |_| self.fix,
            |survey, findings, attempts| {
                let probe = if self.probe.is_wanted() {
                    survey.look("a probe's pod", self.probe.run(survey))
                } else {
                    None
                };
                self.report(&Examination {
                    survey,
                    attempts,
                    findings,
                    probe,
                })
            },
        )
    }

    fn report(&self, examination: &Examination) -> ExitCode {
        let is_output_the_bundle = self.bundle.as_deref() == Some(Path::new("-"));
        if is_output_the_bundle {
            // The report is in the bundle.
        } else if self.json {
            output::document(examination.to_json());
        } else {
            examination.print();
        }
        if let Some(file) = self.bundle.as_deref() {
            let file = Some(file).filter(|_| !is_output_the_bundle);
            let report = examination.to_json();
            if let Err(error) = bundle::write(file, examination.survey, &self.places, &report) {
                output::complain(error);
                return ExitCode::from(EXIT_INCOMPLETE);
            }
        }
        examination.status().exit_code()
    }
}

impl Examination<'_> {
    fn repairs(&self) -> Vec<&String> {
        self.attempts.iter().flat_map(|it| &it.made).collect()
    }

    fn failed_repairs(&self) -> Vec<&String> {
        self.attempts.iter().flat_map(|it| &it.failure).collect()
    }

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
            "repairs": self.repairs(),
            "failedRepairs": self.failed_repairs(),
            "probe": self.probe,
            "unseen": self.survey.unseen(),
            "unchecked": self.survey.unchecked(),
        })
    }

    fn print(&self) {
        print_networks(self.survey);
        for repair in self.repairs() {
            announce(Style::Green, "FIXED", format_args!("  {repair}"));
        }
        for error in self.failed_repairs() {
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
