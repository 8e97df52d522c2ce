//! Counts what a run has done.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::mix::Mix;
use super::operation::{Caller, Listed, Operation};

#[derive(Default)]
pub struct Tally {
    pub operations: usize,
    counts: BTreeMap<String, usize>,
}

impl Tally {
    pub fn of_sequence(mix: &Mix) -> Self {
        let mut tally = Self::default();
        tally.note(format!("{:?}, sequences", mix.backend), 1);
        for hazard in &mix.hazards {
            tally.note(format!("{:?}, sequences with {hazard:?}", mix.backend), 1);
        }
        tally
    }

    pub fn count(&mut self, mix: &Mix, round: &[Operation]) {
        self.operations += round.len();
        self.note(format!("{:?}, operations", mix.backend), round.len());
        for operation in round {
            let kind = kind_of(operation);
            self.note(format!("{:?}, operations: {kind}", mix.backend), 1);
        }
    }

    pub fn add(&mut self, other: &Tally) {
        self.operations += other.operations;
        for (name, count) in &other.counts {
            self.note(name.clone(), *count);
        }
    }

    fn note(&mut self, name: String, count: usize) {
        *self.counts.entry(name).or_default() += count;
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, count) in &self.counts {
            writeln!(f, "{count:>8}  {name}")?;
        }
        write!(f, "{:>8}  operations in all", self.operations)
    }
}

fn kind_of(operation: &Operation) -> String {
    match operation {
        Operation::Add(new, caller) => call(&format!("ADD by {:?}", new.maker), caller),
        Operation::Del { caller, .. } => call("DEL", caller),
        Operation::Gc(Listed::AllPods, caller) => call("GC with a whole list", caller),
        Operation::Gc(Listed::Null, caller) => call("GC with a null list", caller),
        Operation::LateDel { .. } => "late DEL".into(),
        Operation::Vanish { .. } => "Vanish".into(),
        Operation::ChangeSubnet { .. } => "ChangeSubnet".into(),
        fault => format!("{fault:?}"),
    }
}

fn call(name: &str, caller: &Caller) -> String {
    match caller.kill_at {
        Some(_) => format!("{name}, killed"),
        None => name.into(),
    }
}
