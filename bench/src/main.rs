//! The benchmark. docs/performance.md describes its method.

mod chart;
mod contender;
mod cost;
mod job;
mod machine;
mod markdown;
mod parts;
mod publish;
mod report;
mod rig;
mod statistics;
mod step;
mod turns;
mod units;

use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use clap::{Parser, ValueEnum};

use crate::contender::{Contender, Kind};
use crate::report::Report;
use crate::turns::Lineup;

const FEWEST_PUBLISHED_RUNS: usize = 5;

/// Measures Cleat beside the reference plugins (CLEAT_REFERENCE_DIR) and netavark (CLEAT_PEERS), and prints
/// Markdown. CLEAT_BIN names the binary to measure, CLEAT_BASELINE_BIN the first release, and CLEAT_BARE
/// the bare program.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Options {
    /// The parts to run [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// The contenders, beside Cleat [default: all]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Kind>,
    /// How often to run the parts. Each figure is the median of the runs, with their spread
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The number of pods in the parts chain, burst, macvlan, floor, iptables and serve
    #[arg(long, default_value_t = 110, value_parser = clap::value_parser!(u16).range(2..=1000))]
    pods: u16,
    /// The number of pods in the part growth
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(20..=1000))]
    growth_pods: u16,
    /// A directory on a real disk, for the leases, the log and Cleat's plugins
    #[arg(long, default_value = "/var/tmp")]
    disk: PathBuf,
    /// Draw the chart into this file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Rewrite the figures of docs/performance.md, and its chart, from at least 5 runs
    #[arg(long, conflicts_with_all = ["parts", "contenders", "chart"])]
    publish: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// ADD and DEL, one pod at a time: time, CPU and memory
    Chain,
    /// ADDs 16 at a time
    Burst,
    /// ADD and DEL of macvlan with host-local
    Macvlan,
    /// The bare program's ADD, and the kernel's time to delete a veth
    Floor,
    /// The iptables backend, also beside 15,000 other rules
    Iptables,
    /// The doctor and gc on a large node
    Commands,
    /// host-local with 10 and 10,000 leases
    Leases,
    /// Pods with 10,000 and 65,535 host ports
    Ports,
    /// New connections and throughput through a host port
    Traffic,
    /// Cleat's ADD as the node fills
    Growth,
    /// The memory and CPU time of `cleat serve`
    Serve,
    /// The size of the binary
    Size,
}

impl Options {
    fn run_count(&self) -> usize {
        let asked = usize::from(self.runs);
        if self.publish {
            return asked.max(FEWEST_PUBLISHED_RUNS);
        }
        asked
    }
}

fn main() -> io::Result<()> {
    let options = Options::parse();
    let contenders = Contender::available(chosen_or_all(&options.contenders));
    let runs = options.run_count();
    let names = contenders.iter().map(|each| each.name.clone()).collect();
    let mut report = Report::new(machine::describe(&options.disk), names, runs);
    // Each run goes through all parts, so that a slow minute spoils only one value of a figure.
    for run in 0..runs {
        let lineup = Lineup {
            contenders: &contenders,
            run,
        };
        for &part in chosen_or_all(&options.parts) {
            let started = Instant::now();
            run_part(part, &options, &lineup, &mut report)?;
            let seconds = started.elapsed().as_secs_f64();
            if runs > 1 {
                eprint!("Run {} of {runs}: ", run + 1);
            }
            eprintln!("{part:?} took {seconds:.0} s");
        }
    }
    print!("{}", markdown::render(&report));
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&report))?;
    }
    if options.publish {
        publish::rewrite_docs(&report)?;
    }
    Ok(())
}

fn run_part(part: Part, options: &Options, lineup: &Lineup, report: &mut Report) -> io::Result<()> {
    let disk = &options.disk;
    match part {
        Part::Chain => parts::chain::run(report, lineup, disk, options.pods),
        Part::Burst => parts::burst::run(report, lineup, disk, options.pods),
        Part::Macvlan => parts::macvlan::run(report, lineup, disk, options.pods),
        Part::Floor => parts::floor::run(report, disk, options.pods),
        Part::Iptables => parts::iptables::run(report, disk, options.pods),
        Part::Commands => parts::commands::run(report, disk),
        Part::Leases => parts::leases::run(report, disk),
        Part::Ports => parts::ports::run(report, disk),
        Part::Traffic => parts::traffic::run(report, lineup.contenders, disk),
        Part::Growth => parts::growth::run(report, disk, options.growth_pods),
        Part::Serve => parts::serve::run(report, disk, options.pods),
        Part::Size => parts::size::run(report)?,
    }
    Ok(())
}

fn chosen_or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() {
        T::value_variants()
    } else {
        chosen
    }
}
