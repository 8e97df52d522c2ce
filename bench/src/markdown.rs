//! The report, as Markdown.

use crate::report::{Comparison, Figure, Report, Target};
use crate::units::{TIMES, median_with_spread, quantity, with_unit};

pub fn render(report: &Report) -> String {
    let mut text = format!("{}\n", report.machine);
    if report.runs > 1 {
        text += &format!(
            "Each figure is the median of {} runs, with the lowest and the highest in brackets. \
             Leads are computed from the medians.\n",
            report.runs
        );
    }
    if !report.comparisons.is_empty() {
        let mut titles = vec![""];
        titles.extend(report.names.iter().map(String::as_str));
        titles.extend(["Lead over the best peer", "Target"]);
        text += &heading(&titles);
        for comparison in &report.comparisons {
            text += &comparison_row(comparison);
        }
    }
    if !report.figures.is_empty() {
        text += &heading(&["Cleat alone", "Measured", "Target"]);
        for figure in &report.figures {
            text += &figure_row(figure);
        }
    }
    text
}

fn heading(titles: &[&str]) -> String {
    let rule = "---|".repeat(titles.len());
    format!("\n| {} |\n|{rule}\n", titles.join(" | "))
}

fn row(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

fn comparison_row(comparison: &Comparison) -> String {
    let metric = &comparison.metric;
    let mut cells = vec![metric.title.clone()];
    for series in &comparison.series {
        cells.push(median_with_spread(series, metric.unit));
    }
    if let Some(lead) = comparison.lead() {
        cells.push(quantity(lead, TIMES));
        cells.push(verdict(lead, TIMES, metric.target));
    } else {
        cells.extend([String::new(), String::new()]);
    }
    row(&cells)
}

fn figure_row(figure: &Figure) -> String {
    row(&[
        figure.title.clone(),
        median_with_spread(&figure.series, figure.unit),
        verdict(figure.series.median(), figure.unit, figure.target),
    ])
}

/// States the target, and whether the value meets it.
fn verdict(value: f64, unit: &str, target: Target) -> String {
    match target {
        Target::None => String::new(),
        Target::AtLeast(bound) => {
            let outcome = if value >= bound { "met" } else { "**missed**" };
            format!("≥ {}: {outcome}", with_unit(&bound.to_string(), unit))
        }
        Target::AtMost(bound) => {
            let outcome = if value <= bound { "met" } else { "**missed**" };
            format!("≤ {}: {outcome}", with_unit(&bound.to_string(), unit))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::render;
    use crate::report::{Metric, Report, Target};

    fn report(runs: usize) -> Report {
        Report::new(String::new(), vec!["Cleat".into(), "peer".into()], runs)
    }

    #[test]
    fn a_lead_is_computed_from_the_medians() {
        let mut report = report(3);
        for values in [[2.0, 60.0], [8.0, 40.0], [5.0, 30.0]] {
            report.compare(Metric::new("ADD", "ms").headline(10.0), values);
        }
        let row =
            "| ADD | 5.00 ms (2.00 to 8.00) | 40.0 ms (30.0 to 60.0) | 8.00× | ≥ 10×: **missed** |";
        assert!(render(&report).contains(row));
    }

    #[test]
    fn the_best_run_does_not_meet_a_target() {
        let mut report = report(3);
        for value in [7.0, 3.0, 5.0] {
            report.figure("Memory", value, "MB", Target::AtMost(4.0));
        }
        let row = "| Memory | 5.00 MB (3.00 to 7.00) | ≤ 4 MB: **missed** |";
        assert!(render(&report).contains(row));
    }

    #[test]
    fn a_single_run_shows_no_spread() {
        let mut report = report(1);
        report.figure("Memory", 3.0, "MB", Target::AtMost(4.0));
        assert!(render(&report).contains("| Memory | 3.00 MB | ≤ 4 MB: met |"));
    }
}
