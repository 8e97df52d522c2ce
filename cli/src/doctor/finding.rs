//! What the doctor says about one fault.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use cleat_cni::Result;
use serde_json::{Value, json};

use crate::output::FIX_COMMAND;
use crate::survey::Entry;

pub type Findings<'a> = Vec<Finding<'a>>;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    #[default]
    Problem,
    /// The finding is worth knowing, but the node is healthy.
    Note,
}

impl Severity {
    pub fn word(self) -> &'static str {
        match self {
            Severity::Problem => "problem",
            Severity::Note => "note",
        }
    }
}

#[derive(Default)]
pub struct Finding<'a> {
    /// The kind of fault. Alerts match on it, so it never changes.
    pub check: &'static str,
    pub severity: Severity,
    /// The fault, in one sentence.
    pub what: String,
    /// What the doctor saw.
    pub evidence: String,
    /// The pods or the traffic that suffer.
    pub affected: String,
    /// What the operator should do.
    pub remedy: String,
    /// The pods whose traffic this stops. Later checks do not follow their packets.
    pub cut_off: Vec<&'a Entry>,
    /// Present if Cleat may mend the fault. A repair tells the survey's node what it did.
    pub repair: Option<Box<dyn Fn() -> Result<()> + 'a>>,
}

impl<'a> Finding<'a> {
    /// A problem that `--fix` repairs. The caller fills in the description.
    pub fn repaired_by(repair: impl Fn() -> Result<()> + 'a) -> Finding<'a> {
        Finding {
            remedy: FIX_COMMAND.into(),
            repair: Some(Box::new(repair)),
            ..Finding::default()
        }
    }

    /// The same for a fault that has come back.
    pub fn identity(&self) -> String {
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.evidence);
        format!("{}-{digest:x}", self.check)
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

/// Whether an earlier finding explains why the pod has no traffic.
pub fn is_cut_off(findings: &[Finding], pod: &Entry) -> bool {
    let mut cut_off = findings.iter().flat_map(|finding| &finding.cut_off);
    cut_off.any(|known| std::ptr::eq(*known, pod))
}
