//! One look at the node, and what its process tells the server.

use cleat_cni::Result;
use serde::{Deserialize, Serialize};

use crate::doctor::{self, Attempt, Finding, Severity};
use crate::metrics;
use crate::survey::Places;

#[derive(Serialize, Deserialize)]
pub struct Look {
    /// What `cleat metrics` would print after the repairs.
    pub metrics: String,
    pub attempts: Vec<Attempt>,
    /// Those that are left.
    pub problems: Vec<Problem>,
    pub unseen: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub check: String,
    pub identity: String,
    pub what: String,
    pub is_fixable: bool,
}

pub fn take(places: &Places, may_repair: impl Fn(&Finding) -> bool) -> Result<Look> {
    doctor::mend(places, "serve", may_repair, |survey, findings, attempts| {
        let mut problems = Vec::new();
        for finding in findings
            .iter()
            .filter(|it| it.severity == Severity::Problem)
        {
            problems.push(Problem {
                check: finding.check.into(),
                identity: finding.identity(),
                what: finding.what.clone(),
                is_fixable: finding.repair.is_some(),
            });
        }
        Ok(Look {
            metrics: metrics::encode(&metrics::registry_of(survey, &findings))?,
            attempts,
            problems,
            unseen: survey.unseen(),
        })
    })
}
