//! What the probe's steps found.

use cleat_cni::{Code, Error, Result};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    pub network: String,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub struct Step {
    pub step: &'static str,
    pub result: Verdict,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Skipped,
    Failed,
}

/// How a step ended, with what it saw. An error is a failed step.
pub type Tested = Result<(Verdict, String)>;

pub fn passed(detail: String) -> Tested {
    Ok((Verdict::Passed, detail))
}

pub fn skipped(why: &str) -> Tested {
    Ok((Verdict::Skipped, why.into()))
}

pub fn failure(what: String) -> Error {
    Error::new(Code::MISMATCH, what)
}

impl Report {
    pub fn has_failed(&self) -> bool {
        self.steps.iter().any(|step| step.result == Verdict::Failed)
    }

    pub(super) fn note(&mut self, step: &'static str, tested: Tested) {
        let (result, detail) = tested.unwrap_or_else(|error| (Verdict::Failed, error.message));
        self.steps.push(Step {
            step,
            result,
            detail,
        });
    }
}
