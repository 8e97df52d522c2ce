//! Writing the figures into docs/performance.md.

use std::path::Path;
use std::{fs, io};

use crate::report::Report;
use crate::{chart, markdown};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");
const BEGIN: &str = "<!-- scripts/bench --publish rewrites from here -->\n";
const END: &str = "<!-- to here -->\n";
const CHART_LINK: &str = "![The main figures of the table below](performance.svg)";

/// Replaces what stands between the page's two markers, and the chart beside the page.
pub fn rewrite_docs(report: &Report) -> io::Result<()> {
    let page = fs::read_to_string(PAGE)?;
    let lost_markers = || io::Error::other(format!("{PAGE} has lost its two markers"));
    let (before, rest) = page.split_once(BEGIN).ok_or_else(lost_markers)?;
    let (_, after) = rest.split_once(END).ok_or_else(lost_markers)?;
    let figures = markdown::render(report);
    let page = format!("{before}{BEGIN}\n{CHART_LINK}\n\n{figures}\n{END}{after}");
    fs::write(PAGE, page)?;
    fs::write(Path::new(PAGE).with_extension("svg"), chart::draw(report))
}
