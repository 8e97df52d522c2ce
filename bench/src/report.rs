//! The figures of all runs. Every run reports the same titles, and adds one value under each.

use crate::statistics::Series;

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Copy)]
pub enum Better {
    Lower,
    Higher,
}

/// Something that is measured for every contender.
pub struct Metric {
    pub title: String,
    pub unit: &'static str,
    pub better: Better,
    /// The target for Cleat's lead over the best peer.
    pub target: Target,
    pub charted: bool,
}

impl Metric {
    /// A metric for which lower is better, and that has no target.
    pub fn new(title: &str, unit: &'static str) -> Metric {
        Metric {
            title: title.into(),
            unit,
            better: Better::Lower,
            target: Target::None,
            charted: false,
        }
    }

    /// Puts the metric on the chart, with the lead that Cleat should have.
    pub fn headline(self, lead: f64) -> Metric {
        Metric {
            target: Target::AtLeast(lead),
            charted: true,
            ..self
        }
    }
}

pub struct Comparison {
    pub metric: Metric,
    /// One for each contender, Cleat first.
    pub series: Vec<Series>,
}

impl Comparison {
    /// How many times better Cleat's median is than the best peer's. It is `None` with no peer.
    pub fn lead(&self) -> Option<f64> {
        let (cleat, peers) = self.series.split_first()?;
        let leads = peers.iter().map(|peer| match self.metric.better {
            Better::Lower => peer.median() / cleat.median(),
            Better::Higher => cleat.median() / peer.median(),
        });
        leads.min_by(f64::total_cmp)
    }
}

/// Something that is measured for Cleat alone.
pub struct Figure {
    pub title: String,
    pub unit: &'static str,
    pub target: Target,
    pub series: Series,
}

pub struct Report {
    /// Describes the machine.
    pub machine: String,
    /// The contenders' names, Cleat first.
    pub names: Vec<String>,
    pub runs: usize,
    pub comparisons: Vec<Comparison>,
    pub figures: Vec<Figure>,
}

impl Report {
    pub fn new(machine: String, names: Vec<String>, runs: usize) -> Report {
        Report {
            machine,
            names,
            runs,
            comparisons: Vec::new(),
            figures: Vec::new(),
        }
    }

    /// Adds one run's value for each contender, Cleat first.
    pub fn compare(&mut self, metric: Metric, values: impl IntoIterator<Item = f64>) {
        for comparison in &mut self.comparisons {
            if comparison.metric.title == metric.title {
                for (series, value) in comparison.series.iter_mut().zip(values) {
                    series.push(value);
                }
                return;
            }
        }
        let series = values.into_iter().map(Series::new).collect();
        self.comparisons.push(Comparison { metric, series });
    }

    /// Adds one run's value for a figure of Cleat alone.
    pub fn figure(&mut self, title: &str, value: f64, unit: &'static str, target: Target) {
        for figure in &mut self.figures {
            if figure.title == title {
                figure.series.push(value);
                return;
            }
        }
        self.figures.push(Figure {
            title: title.into(),
            unit,
            target,
            series: Series::new(value),
        });
    }
}
