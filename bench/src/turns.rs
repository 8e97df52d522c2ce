//! The order in which contenders are measured. They take turns, so that a change in the machine's
//! speed meets them all.

use crate::contender::Contender;

/// The indexes of `count` contenders in one round. Each round starts with the next contender, so
/// that none is always first.
pub fn turn_order(count: usize, round: usize) -> Vec<usize> {
    (0..count).map(|turn| (turn + round) % count).collect()
}

/// The contenders of one run.
pub struct Lineup<'a> {
    /// Cleat is the first.
    pub contenders: &'a [Contender],
    /// The number of the run, from zero.
    pub run: usize,
}

impl Lineup<'_> {
    /// Measures each contender in this run's order. The results are in the order of `contenders`.
    pub fn measure_each<T>(&self, measure: impl Fn(&Contender) -> T) -> Vec<T> {
        let mut results = Vec::new();
        for index in turn_order(self.contenders.len(), self.run) {
            let result = measure(&self.contenders[index]);
            results.push((index, result));
        }
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
