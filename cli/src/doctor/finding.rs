//! What the doctor says about one fault.

use cleat_cni::Result;
use serde_json::{Value, json};

use crate::output::listed;
use crate::survey::{Entry, Network, Survey};

pub const FIX: &str = "cleat doctor --fix";

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    #[default]
    Problem,
    /// Worth knowing, on a node that is healthy.
    Note,
}

impl Severity {
    pub fn word(self) -> &'static str {
        if self == Severity::Problem {
            "problem"
        } else {
            "note"
        }
    }
}

#[derive(Default)]
pub struct Finding<'a> {
    /// The kind of fault. Alerts match on it, so it never changes.
    pub check: &'static str,
    pub severity: Severity,
    pub what: String,
    pub evidence: String,
    pub affected: String,
    pub remedy: String,
    /// Present if the fault is ours to mend. It tells the survey's node what it did.
    pub repair: Option<Box<dyn Fn() -> Result<()> + 'a>>,
}

impl<'a> Finding<'a> {
    /// The rest of a problem that `--fix` repairs.
    pub fn repaired_by(repair: impl Fn() -> Result<()> + 'a) -> Finding<'a> {
        Finding {
            remedy: FIX.into(),
            repair: Some(Box::new(repair)),
            ..Finding::default()
        }
    }

    pub fn to_json(&self) -> Value {
        json!({
            "check": self.check,
            "severity": self.severity.word(),
            "what": self.what,
            "evidence": self.evidence,
            "affected": self.affected,
            "remedy": self.remedy,
            "fixable": self.repair.is_some(),
        })
    }
}

pub fn names<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    listed(entries.into_iter().map(Entry::name))
}

pub fn new_pods(network: &Network) -> String {
    format!("every new pod on {}", network.list.name)
}

pub fn all_pods(survey: &Survey, network: &Network) -> String {
    match names(survey.pods_of(network)) {
        running if running.is_empty() => new_pods(network),
        running => format!("every pod on {}: {running}", network.list.name),
    }
}
