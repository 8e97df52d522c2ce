//! Holding back a repair that keeps failing or being undone. Something else on the node wants it
//! otherwise, and a fight would only hide that. Time is counted in looks.

use std::collections::HashMap;

/// A fault is repaired this often before any wait.
const FREE_REPAIRS: u32 = 3;
const FIRST_WAIT: u64 = 4;
const LONGEST_WAIT: u64 = 120;
/// A fault that has stayed away for this long after its wait is forgotten.
const MEMORY: u64 = 20;

#[derive(Default)]
pub struct Backoff {
    looks: u64,
    /// By the fault's identity.
    faults: HashMap<String, History>,
}

#[derive(Default)]
struct History {
    repairs: u32,
    last_repair: u64,
    /// The last look at which it is held back.
    wait_until: u64,
}

impl Backoff {
    /// Starts the next look, and returns the faults that it must leave alone.
    pub fn next_look(&mut self) -> Vec<String> {
        self.looks += 1;
        let now = self.looks;
        self.faults.retain(|_, it| now <= it.wait_until + MEMORY);
        let waiting = self.faults.iter().filter(|(_, it)| now <= it.wait_until);
        waiting.map(|(identity, _)| identity.clone()).collect()
    }

    /// Several attempts in one look count as one.
    pub fn note_attempt(&mut self, identity: &str) {
        let history = self.faults.entry(identity.into()).or_default();
        if history.last_repair == self.looks {
            return;
        }
        history.last_repair = self.looks;
        history.repairs = history.repairs.saturating_add(1);
        let wait = match history.repairs.checked_sub(FREE_REPAIRS) {
            Some(doublings) => FIRST_WAIT.saturating_mul(2_u64.saturating_pow(doublings)),
            None => 0,
        };
        history.wait_until = self.looks + wait.min(LONGEST_WAIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The looks that repair a fault which is there at every `period`th.
    fn repairs(period: usize, looks: usize) -> Vec<usize> {
        let mut backoff = Backoff::default();
        let mut repaired = Vec::new();
        for look in 1..=looks {
            if backoff.next_look().is_empty() && look % period == 0 {
                backoff.note_attempt("fault");
                backoff.note_attempt("fault");
                repaired.push(look);
            }
        }
        repaired
    }

    #[test]
    fn the_wait_doubles_up_to_its_limit() {
        assert_eq!(repairs(1, 400), [1, 2, 3, 8, 17, 34, 67, 132, 253, 374]);
    }

    #[test]
    fn a_rare_fault_is_always_repaired_at_once() {
        assert_eq!(repairs(25, 1000).len(), 40);
    }
}
