//! Summaries of the samples within one run, and of a figure over all runs.

/// The median of one run's samples, by the nearest rank.
pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}

/// Uses the nearest rank, so that the figure is one that was measured.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let rank = (samples.len() * percent).div_ceil(100);
    sorted(samples)[rank - 1]
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// The values that one figure had, one for each run. There is at least one.
pub struct Series {
    values: Vec<f64>,
}

impl Series {
    pub fn new(first: f64) -> Series {
        Series {
            values: vec![first],
        }
    }

    pub fn push(&mut self, value: f64) {
        self.values.push(value);
    }

    /// For an even number of runs this is the mean of the middle two. The nearest rank would give
    /// the better of two times.
    pub fn median(&self) -> f64 {
        let sorted = sorted(&self.values);
        let lower_middle = sorted[(sorted.len() - 1) / 2];
        let upper_middle = sorted[sorted.len() / 2];
        lower_middle.midpoint(upper_middle)
    }

    /// A single run has no spread.
    pub fn spread(&self) -> Option<Spread> {
        match sorted(&self.values)[..] {
            [lowest, .., highest] => Some(Spread { lowest, highest }),
            _ => None,
        }
    }
}

pub struct Spread {
    pub lowest: f64,
    pub highest: f64,
}

#[cfg(test)]
mod tests {
    use super::Series;

    #[test]
    fn the_median_of_two_runs_is_not_the_better_one() {
        let mut series = Series::new(4.0);
        series.push(6.0);
        assert_eq!(series.median(), 5.0);
    }
}
