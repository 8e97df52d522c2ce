//! What the server knows, and the two pages that say it.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use cleat_cni::Result;
use prometheus_client::registry::Registry;

use super::look::{Look, Problem};
use crate::metrics::{self, Counter, Gauge};

/// Why a problem is still there.
pub type Reason = &'static str;

#[derive(Default)]
pub struct Status {
    /// The last look, unless that has failed. Old figures would pass for current ones.
    look: Option<Look>,
    failure: Option<String>,
    unrepaired: Vec<(String, Reason)>,
    last_success: u64,
    /// These count by outcome, and by check and outcome.
    looks: BTreeMap<&'static str, u64>,
    repairs: BTreeMap<(String, &'static str), u64>,
}

impl Status {
    pub fn problems(&self) -> &[Problem] {
        self.look.as_ref().map_or(&[], |look| &look.problems)
    }

    pub fn note_look(&mut self, look: Look, reason_of: impl Fn(&Problem) -> Reason) {
        *self.looks.entry("success").or_default() += 1;
        for attempt in &look.attempts {
            let counts = [
                (
                    "success",
                    !attempt.made.is_empty() && attempt.failure.is_none(),
                ),
                ("failure", attempt.failure.is_some()),
            ];
            for (outcome, applies) in counts {
                let key = (attempt.check.clone(), outcome);
                *self.repairs.entry(key).or_default() += u64::from(applies);
            }
        }
        let problems = look.problems.iter();
        self.unrepaired = problems
            .map(|it| (it.check.clone(), reason_of(it)))
            .collect();
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        self.last_success = now.unwrap_or_default().as_secs();
        self.look = Some(look);
        self.failure = None;
    }

    pub fn note_failure(&mut self, failure: String) {
        *self.looks.entry("failure").or_default() += 1;
        self.look = None;
        self.failure = Some(failure);
    }

    /// An error has one line for each thing that is wrong. Anyone who reaches the port can read it, so it
    /// has the kinds of fault and not their details.
    pub fn health(&self) -> Result<(), String> {
        let Some(look) = &self.look else {
            return Err(match self.failure {
                Some(_) => "the last look at the node has failed\n".into(),
                None => "the first look at the node has not ended\n".into(),
            });
        };
        let mut lines = String::new();
        for (check, reason) in &self.unrepaired {
            lines += &format!("{check}: not repaired ({reason})\n");
        }
        if !look.unseen.is_empty() {
            lines += "part of the node could not be examined\n";
        }
        if lines.is_empty() { Ok(()) } else { Err(lines) }
    }

    pub fn metrics(&self) -> Result<String> {
        let mut looks = Counter::default();
        for outcome in ["success", "failure"] {
            let count = self.looks.get(outcome).copied().unwrap_or(0);
            looks.0.add(&[("outcome", outcome)], count.into());
        }
        let mut repairs = Counter::default();
        for ((check, outcome), count) in &self.repairs {
            repairs
                .0
                .add(&[("check", check), ("outcome", outcome)], (*count).into());
        }
        let mut unrepaired = Gauge::default();
        for (check, reason) in &self.unrepaired {
            unrepaired.add(&[("check", check), ("reason", reason)], 1);
        }
        let mut last_success = Gauge::default();
        last_success.add(&[], self.last_success.into());

        let mut registry = Registry::with_prefix("cleat");
        registry.register("looks", "The server's looks at the node", looks);
        registry.register(
            "last_look_timestamp_seconds",
            "When a look last succeeded",
            last_success,
        );
        registry.register(
            "repairs",
            "The server's repairs, by the kind of finding",
            repairs,
        );
        registry.register(
            "unrepaired",
            "Problems that the server has left, and why",
            unrepaired,
        );
        let of_the_node = self.look.as_ref().map_or("", |look| &look.metrics);
        Ok(format!("{of_the_node}{}", metrics::encode(&registry)?))
    }
}
