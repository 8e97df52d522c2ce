//! The server's main loop.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use cleat_cni::{Code, Error, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{self, MissedTickBehavior};
use tokio::{process, runtime, task};

use super::backoff::Backoff;
use super::http;
use super::look::{Look, Problem};
use super::status::{Reason, Status};
use crate::output::{complain, say};
use crate::rerun;
use crate::survey::Places;

/// A look that takes longer is ended. Like a plugin, it can be killed at any step.
const LONGEST_LOOK: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Repair,
    ReportOnly,
}

pub struct Settings<'a> {
    pub address: SocketAddr,
    pub interval: Duration,
    pub mode: Mode,
    pub places: &'a Places,
}

/// Returns when it is told to stop.
pub fn run(settings: &Settings) -> Result<()> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    task::LocalSet::new().block_on(&runtime, async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let address = settings.address;
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let problem =
                format!("cannot listen on {address}: {error}; give another with --listen");
            Error::new(Code::IO, problem)
        })?;
        say(format_args!(
            "Serving /metrics and /healthz on {}",
            listener.local_addr()?
        ));
        let status = Rc::new(RefCell::new(Status::default()));
        tokio::select! {
            () = http::serve(listener, status.clone()) => {}
            () = watch(settings, &status) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    })
}

async fn watch(settings: &Settings<'_>, status: &RefCell<Status>) {
    let mut backoff = Backoff::default();
    let mut ticks = time::interval(settings.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_unseen = Vec::new();
    loop {
        ticks.tick().await;
        let held_back = backoff.next_look();
        let look = match look_in_a_process(settings, &held_back).await {
            Ok(look) => look,
            Err(failure) => {
                complain(format_args!("could not look at the node: {failure}"));
                status.borrow_mut().note_failure(failure);
                continue;
            }
        };
        for attempt in &look.attempts {
            // A repair that another has made needless is no attempt.
            if !attempt.made.is_empty() || attempt.failure.is_some() {
                backoff.note_attempt(&attempt.identity);
            }
        }
        let reason_of = |problem: &Problem| reason(problem, settings.mode, &held_back);
        log(&look, status.borrow().problems(), reason_of);
        for unseen in look.unseen.iter().filter(|it| !last_unseen.contains(*it)) {
            complain(format_args!("could not see {unseen}"));
        }
        last_unseen.clone_from(&look.unseen);
        status.borrow_mut().note_look(look, reason_of);
    }
}

async fn look_in_a_process(settings: &Settings<'_>, held_back: &[String]) -> Result<Look, String> {
    let mut command = process::Command::from(rerun::command(settings.places));
    command.args(["serve", "--one-look"]);
    if settings.mode == Mode::ReportOnly {
        command.arg("--report-only");
    }
    for identity in held_back {
        command.args(["--hold-back", identity]);
    }
    command.stdout(Stdio::piped()).kill_on_drop(true);
    let child = command.spawn().map_err(|error| error.to_string())?;
    let Ok(output) = time::timeout(LONGEST_LOOK, child.wait_with_output()).await else {
        return Err(format!("it took more than {} s", LONGEST_LOOK.as_secs()));
    };
    let output = output.map_err(|error| error.to_string())?;
    serde_json::from_slice(&output.stdout).map_err(|_| format!("it ended with {}", output.status))
}

fn reason(problem: &Problem, mode: Mode, held_back: &[String]) -> Reason {
    if !problem.is_fixable {
        "manual"
    } else if mode == Mode::ReportOnly {
        "report-only"
    } else if held_back.contains(&problem.identity) {
        "backoff"
    } else {
        "failed"
    }
}

/// Prints each repair, and each problem when it comes and when it goes.
fn log(look: &Look, earlier: &[Problem], reason_of: impl Fn(&Problem) -> Reason) {
    for attempt in &look.attempts {
        for repair in &attempt.made {
            say(format_args!("FIXED  {repair} [{}]", attempt.check));
        }
        if let Some(failure) = &attempt.failure {
            say(format_args!("NOT FIXED  {failure} [{}]", attempt.check));
        }
    }
    for problem in look.problems.iter().filter(|it| !earlier.contains(it)) {
        let reason = reason_of(problem);
        say(format_args!(
            "PROBLEM  {} [{}], not repaired: {reason}",
            problem.what, problem.check
        ));
    }
    for problem in earlier.iter().filter(|it| !look.problems.contains(it)) {
        say(format_args!("OVER  {} [{}]", problem.what, problem.check));
    }
}
