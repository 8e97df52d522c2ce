//! The report's headline comparisons, as bar charts in SVG. Lengths are in pixels.

use crate::report::{Comparison, Report};
use crate::statistics::Series;
use crate::units::median_with_spread;

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 440;
/// A panel is this much wider if its labels show a spread.
const SPREAD_WIDTH: usize = 110;
const LINE_HEIGHT: usize = 24;
/// A panel has a line for its title, and an empty one below its bars.
const EXTRA_LINES: usize = 2;

/// Where the contenders' names end.
const NAME_END: usize = 170;
const BAR_START: usize = NAME_END + 8;
const LONGEST_BAR: f64 = 190.0;
const BAR_HEIGHT: usize = 17;
/// How far a bar reaches above the baseline of its text.
const BAR_ASCENT: usize = 13;
const LABEL_GAP: f64 = 6.0;

const CLEAT_COLOUR: &str = "#0969da";
const PEER_COLOUR: &str = "#afb8c1";

/// Draws a grid with one panel for each charted comparison.
pub fn draw(report: &Report) -> String {
    let comparisons = report.comparisons.iter();
    let charted: Vec<&Comparison> = comparisons.filter(|each| each.metric.charted).collect();
    let mut panel_width = PANEL_WIDTH;
    if report.runs > 1 {
        panel_width += SPREAD_WIDTH;
    }
    let panel_height = LINE_HEIGHT * (report.names.len() + EXTRA_LINES);
    let width = panel_width * COLUMNS;
    let height = panel_height * charted.len().div_ceil(COLUMNS);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1f2328'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n"
    );
    for (index, comparison) in charted.iter().enumerate() {
        let x = index % COLUMNS * panel_width;
        let y = index / COLUMNS * panel_height;
        let panel = draw_panel(&report.names, comparison);
        svg += &format!("<g transform='translate({x} {y})'>\n{panel}</g>\n");
    }
    svg + "</svg>\n"
}

/// Draws each contender's median as a bar, on a linear scale from zero.
fn draw_panel(names: &[String], comparison: &Comparison) -> String {
    let medians = comparison.series.iter().map(Series::median);
    let largest = medians.max_by(f64::total_cmp).unwrap_or_default();
    let mut svg = format!(
        "<text x='12' y='{LINE_HEIGHT}' font-size='14' font-weight='bold'>{}</text>\n",
        comparison.metric.title
    );
    let mut baseline = LINE_HEIGHT;
    for (index, series) in comparison.series.iter().enumerate() {
        baseline += LINE_HEIGHT;
        let name = &names[index];
        let colour = if index == 0 {
            CLEAT_COLOUR
        } else {
            PEER_COLOUR
        };
        let top = baseline - BAR_ASCENT;
        let length = series.median() / largest * LONGEST_BAR;
        let label = median_with_spread(series, comparison.metric.unit);
        let label_start = BAR_START as f64 + length + LABEL_GAP;
        svg += &format!(
            "<text x='{NAME_END}' y='{baseline}' text-anchor='end'>{name}</text>\
             <rect x='{BAR_START}' y='{top}' width='{length:.1}' height='{BAR_HEIGHT}' \
             fill='{colour}'/>\
             <text x='{label_start:.1}' y='{baseline}'>{label}</text>\n"
        );
    }
    svg
}
