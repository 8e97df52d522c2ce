//! `cleat trace`.

use std::net::SocketAddr;
use std::process::ExitCode;

use cleat_cni::text;
use cleat_engine::record::Protocol;
use serde_json::json;

use super::exit::EXIT_INCOMPLETE;
use crate::output::{self, Style, announce, complain, say};
use crate::survey::{Places, Survey};
use crate::trace::{self, Outcome, Question, Report};

#[derive(clap::Args)]
pub struct Trace {
    /// The pod that calls: its namespace/name, its address or its container's ID
    pod: String,
    /// What it calls
    #[arg(value_name = "ADDRESS:PORT", value_parser = parse_destination)]
    destination: SocketAddr,
    /// Follow a UDP datagram, not a TCP connection
    #[arg(long)]
    udp: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    places: Places,
}

fn parse_destination(given: &str) -> Result<SocketAddr, String> {
    let is_one_host = |it: &SocketAddr| !it.ip().is_unspecified() && !it.ip().is_multicast();
    let parsed = given
        .parse()
        .ok()
        .filter(|it| is_one_host(it) && it.port() != 0);
    let canonical = parsed.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    canonical.ok_or_else(|| {
        let given = text::quoted(given);
        format!(
            "{given} is no host's address and port; write one like 10.96.0.10:53 or [fd00::a]:53"
        )
    })
}

impl Trace {
    pub fn run(&self) -> ExitCode {
        let survey = Survey::take(&self.places);
        let question = Question {
            pod: &self.pod,
            protocol: if self.udp {
                Protocol::Udp
            } else {
                Protocol::Tcp
            },
            destination: self.destination,
        };
        let traced = trace::run(&survey, &question);
        survey.report_unseen();
        let report = match traced {
            Ok(report) => report,
            Err(error) => {
                complain(error);
                return ExitCode::from(EXIT_INCOMPLETE);
            }
        };
        if self.json {
            output::document(json!(report));
        } else {
            print(&report);
        }
        match report.result {
            Outcome::Passed | Outcome::Unsure => ExitCode::SUCCESS,
            Outcome::Stopped | Outcome::Sometimes => ExitCode::FAILURE,
        }
    }
}

fn print(report: &Report) {
    let protocol = report.protocol.to_uppercase();
    say(format_args!(
        "{protocol} from {} to {}:",
        report.from, report.to
    ));
    for line in &report.steps {
        let rest = format!(" {:8} {}", line.step, line.detail);
        match line.result {
            Outcome::Passed => announce(Style::Green, "  ok     ", rest),
            _ => announce(Style::Red, "  STOPPED", rest),
        }
    }
    say("");
    for unchecked in &report.unchecked {
        say(format_args!("Not checked: {unchecked}"));
    }
    if let Some(remedy) = &report.remedy {
        say(format_args!("Remedy: {remedy}"));
    }
    match report.result {
        Outcome::Passed => announce(Style::Green, "Passes.", " Nothing on this node stops it."),
        Outcome::Unsure => announce(Style::Yellow, "May pass.", ""),
        Outcome::Stopped => announce(Style::Red, "Stopped.", ""),
        Outcome::Sometimes => announce(
            Style::Red,
            "Stopped at times.",
            " Chance decides which way it takes.",
        ),
    }
}
