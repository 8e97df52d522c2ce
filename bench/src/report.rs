//! The figures, as Markdown.

use std::path::Path;
use std::process::Command;
use std::{fs, io, thread};

use cleat_conformance::paths;

use crate::chart::{self, Panel};
use crate::contender::Contender;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");
const BEGIN: &str = "<!-- scripts/bench --publish rewrites from here -->\n";
const END: &str = "<!-- to here -->\n";

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

/// One figure for each contender, Cleat first.
pub struct Comparison {
    pub title: String,
    pub unit: &'static str,
    pub values: Vec<f64>,
    pub more_is_better: bool,
    /// For Cleat's lead over the best peer.
    pub target: Target,
    pub charted: bool,
}

impl Comparison {
    pub fn new(
        title: &str,
        unit: &'static str,
        values: impl IntoIterator<Item = f64>,
    ) -> Comparison {
        let (title, values) = (title.into(), values.into_iter().collect());
        Comparison {
            title,
            unit,
            values,
            more_is_better: false,
            target: Target::None,
            charted: false,
        }
    }

    /// Puts the figure on the chart, with the lead that Cleat should have.
    pub fn headline(self, lead: f64) -> Comparison {
        Comparison {
            target: Target::AtLeast(lead),
            charted: true,
            ..self
        }
    }

    fn lead(&self) -> Option<f64> {
        let (ours, peers) = self.values.split_first()?;
        let leads = peers.iter().map(|theirs| {
            if self.more_is_better {
                ours / theirs
            } else {
                theirs / ours
            }
        });
        leads.reduce(f64::min)
    }
}

pub struct Report {
    machine: String,
    names: Vec<String>,
    comparisons: Vec<Comparison>,
    figures: Vec<String>,
}

impl Report {
    pub fn new(disk: &Path) -> Report {
        Report {
            machine: machine(disk),
            names: vec![],
            comparisons: vec![],
            figures: vec![],
        }
    }

    pub fn compare(&mut self, contenders: &[Contender], comparison: Comparison) {
        self.names = contenders
            .iter()
            .map(|contender| contender.name.clone())
            .collect();
        self.comparisons.push(comparison);
    }

    /// A figure of Cleat alone.
    pub fn figure(&mut self, title: &str, value: f64, unit: &str, target: Target) {
        self.figures.push(row([
            title.into(),
            quantity(value, unit),
            verdict(value, unit, target),
        ]));
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("{}\n", self.machine);
        if !self.comparisons.is_empty() {
            let ends = ["Lead over the best peer".into(), "Target".into()];
            text += &heading([vec![String::new()], self.names.clone(), ends.into()].concat());
        }
        for comparison in &self.comparisons {
            let values = comparison
                .values
                .iter()
                .map(|value| quantity(*value, comparison.unit));
            let judged = |lead| [quantity(lead, "×"), verdict(lead, "×", comparison.target)];
            let lead = comparison.lead().map(judged).unwrap_or_default();
            text += &row([comparison.title.clone()]
                .into_iter()
                .chain(values)
                .chain(lead));
        }
        if !self.figures.is_empty() {
            text += &heading(
                ["Cleat alone", "Measured", "Target"]
                    .map(String::from)
                    .into(),
            );
        }
        text + &self.figures.concat()
    }

    pub fn chart(&self) -> String {
        let charted = self
            .comparisons
            .iter()
            .filter(|comparison| comparison.charted);
        let panels = charted.map(
            |Comparison {
                 title,
                 unit,
                 values,
                 ..
             }| Panel {
                title: title.clone(),
                bars: values
                    .iter()
                    .map(|value| (*value, quantity(*value, unit)))
                    .collect(),
            },
        );
        chart::draw(&self.names, &panels.collect::<Vec<_>>())
    }

    pub fn publish(&self) -> io::Result<()> {
        let page = fs::read_to_string(PAGE)?;
        let parts = page
            .split_once(BEGIN)
            .and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)));
        let (head, tail) =
            parts.ok_or_else(|| io::Error::other(format!("{PAGE} has lost its two markers")))?;
        let figures = format!(
            "![The main figures of the table below](performance.svg)\n\n{}",
            self.markdown()
        );
        fs::write(PAGE, format!("{head}{BEGIN}\n{figures}\n{END}{tail}"))?;
        fs::write(Path::new(PAGE).with_extension("svg"), self.chart())
    }
}

fn heading(titles: Vec<String>) -> String {
    format!(
        "\n{}|{}\n",
        row(titles.clone()),
        "---|".repeat(titles.len())
    )
}

fn row(cells: impl IntoIterator<Item = String>) -> String {
    format!(
        "| {} |\n",
        cells.into_iter().collect::<Vec<_>>().join(" | ")
    )
}

/// To three significant digits, or the whole number.
fn quantity(value: f64, unit: &str) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    with_unit(format!("{value:.decimals$}"), unit)
}

fn with_unit(number: String, unit: &str) -> String {
    if unit == "×" {
        number + unit
    } else {
        format!("{number} {unit}")
    }
}

fn verdict(value: f64, unit: &str, target: Target) -> String {
    let (sign, bound, met) = match target {
        Target::None => return String::new(),
        Target::AtLeast(bound) => ('≥', bound, value >= bound),
        Target::AtMost(bound) => ('≤', bound, value <= bound),
    };
    format!(
        "{sign} {}: {}",
        with_unit(bound.to_string(), unit),
        if met { "met" } else { "**missed**" }
    )
}

fn machine(disk: &Path) -> String {
    let read = |path| fs::read_to_string(path).expect("/proc is mounted");
    let cpuinfo = read("/proc/cpuinfo");
    let model = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let mut findmnt = Command::new(paths::tool("findmnt"));
    let file_system = findmnt
        .args(["-nfo", "FSTYPE", "--target"])
        .arg(disk)
        .output()
        .expect("findmnt runs");
    format!(
        "Measured on {} cores ({}), Linux {}, with state on {}. The load average at the start was {}.",
        thread::available_parallelism().map_or(1, usize::from),
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        read("/proc/sys/kernel/osrelease")
            .split('-')
            .next()
            .unwrap_or_default()
            .trim(),
        String::from_utf8_lossy(&file_system.stdout).trim(),
        read("/proc/loadavg").split(' ').next().unwrap_or_default(),
    )
}
