//! What all ways of a packet amount to.

use super::way::{Stop, Way, Ways};
use crate::firewall::Rule;

/// Each but the last has the way that shows it best.
pub enum Verdict<'w, 'a> {
    Passes(&'w Way<'a>),
    Stops(&'w Way<'a>),
    /// Chance decides, as among the endpoints of a Service.
    StopsSometimes(&'w Way<'a>),
    /// It depends on a rule that cannot be judged.
    Unsure(&'w Way<'a>, &'a Rule),
}

impl<'a> Ways<'a> {
    /// `None` only if there is no way at all.
    pub fn verdict(&self) -> Option<Verdict<'_, 'a>> {
        let is_stopped =
            |way: &&Way| matches!(way.stop, Some(Stop::Dropped(_) | Stop::Blocked { .. }));
        let has_doubt = |way: &&Way| way.doubt.is_some();
        let stopped = self.0.iter().filter(is_stopped).min_by_key(has_doubt);
        let passed = self
            .0
            .iter()
            .filter(|way| way.stop.is_none())
            .min_by_key(has_doubt);
        let unknown = self
            .0
            .iter()
            .find(|way| matches!(way.stop, Some(Stop::Unknown)));

        match (stopped, passed, unknown) {
            (Some(stopped), None, None) => Some(Verdict::Stops(stopped)),
            (None, Some(passed), None) => Some(Verdict::Passes(passed)),
            _ => {
                // A doubt on a way that fails says more than one on a way that passes.
                let failing = self.0.iter().filter(|way| way.stop.is_some());
                match failing.chain(&self.0).find_map(|way| way.doubt) {
                    Some(rule) => Some(Verdict::Unsure(passed.or(unknown)?, rule)),
                    None => Some(Verdict::StopsSometimes(stopped?)),
                }
            }
        }
    }
}
