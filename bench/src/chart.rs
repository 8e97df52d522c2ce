//! Bar charts, as SVG.

const PANEL_WIDTH: usize = 440;
const NAME_WIDTH: usize = 170;
const LONGEST_BAR: f64 = 190.0;
const LINE: usize = 24;
const COLUMNS: usize = 2;

pub struct Panel {
    pub title: String,
    /// A value and its label for each name.
    pub bars: Vec<(f64, String)>,
}

/// Draws the panels in a grid, each on a linear scale from zero. The first name stands out.
pub fn draw(names: &[String], panels: &[Panel]) -> String {
    let panel_height = LINE * (names.len() + 2);
    let (width, height) = (
        PANEL_WIDTH * COLUMNS,
        panel_height * panels.len().div_ceil(COLUMNS),
    );
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1f2328'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n"
    );
    for (index, panel) in panels.iter().enumerate() {
        let (x, y) = (
            index % COLUMNS * PANEL_WIDTH,
            index / COLUMNS * panel_height,
        );
        svg += &format!(
            "<g transform='translate({x} {y})'>\n{}</g>\n",
            bars(names, panel)
        );
    }
    svg + "</svg>\n"
}

fn bars(names: &[String], panel: &Panel) -> String {
    let largest = panel
        .bars
        .iter()
        .map(|(value, _)| *value)
        .fold(0.0, f64::max);
    let mut svg = format!(
        "<text x='12' y='{LINE}' font-size='14' font-weight='bold'>{}</text>\n",
        panel.title
    );
    for (index, (name, (value, label))) in names.iter().zip(&panel.bars).enumerate() {
        let (baseline, length) = (LINE * (index + 2), value / largest * LONGEST_BAR);
        let (top, left, end) = (
            baseline - 13,
            NAME_WIDTH + 8,
            NAME_WIDTH as f64 + length + 14.0,
        );
        let colour = if index == 0 { "#0969da" } else { "#afb8c1" };
        svg += &format!(
            "<text x='{NAME_WIDTH}' y='{baseline}' text-anchor='end'>{name}</text>\
             <rect x='{left}' y='{top}' width='{length:.1}' height='17' fill='{colour}'/>\
             <text x='{end:.1}' y='{baseline}'>{label}</text>\n"
        );
    }
    svg
}
