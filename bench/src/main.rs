//! The benchmark. docs/performance.md describes its method.

mod chart;
mod contender;
mod cost;
mod parts;
mod report;
mod rig;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use crate::contender::{Contender, Kind};
use crate::report::Report;

/// Measures Cleat beside the reference plugins (CLEAT_REFERENCE_DIR) and netavark (CLEAT_PEERS), and prints
/// Markdown. CLEAT_BIN names the binary to measure.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Options {
    /// The parts to run [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// The contenders, beside Cleat [default: all]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Kind>,
    /// The number of pods in the parts chain and burst
    #[arg(long, default_value_t = 110, value_parser = clap::value_parser!(u16).range(2..=1000))]
    pods: u16,
    /// The number of pods in the part growth
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(20..=1000))]
    growth_pods: u16,
    /// A directory on a real disk, for the leases, the log and Cleat's plugins
    #[arg(long, default_value = "/var/tmp")]
    disk: PathBuf,
    /// Draw the chart into this file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Rewrite the figures of docs/performance.md, and its chart
    #[arg(long, conflicts_with_all = ["parts", "contenders", "chart"])]
    publish: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// ADD and DEL, one pod at a time: time, CPU and memory
    Chain,
    /// ADDs 16 at a time
    Burst,
    /// The kernel's time to delete a veth
    Floor,
    /// host-local with 10 and 10,000 leases
    Leases,
    /// One pod with 10,000 host ports
    Ports,
    /// New connections and throughput through a host port
    Traffic,
    /// Cleat's ADD as the node fills
    Growth,
    /// The size of the binary
    Size,
}

fn main() -> std::io::Result<()> {
    let options = Options::parse();
    let contenders = Contender::available(or_all(&options.contenders));
    let (disk, mut report) = (&options.disk, Report::new(&options.disk));
    for part in or_all(&options.parts) {
        let started = Instant::now();
        match part {
            Part::Chain => parts::chain::run(&mut report, &contenders, disk, options.pods),
            Part::Burst => parts::burst::run(&mut report, &contenders, disk, options.pods),
            Part::Floor => parts::floor::run(&mut report),
            Part::Leases => parts::leases::run(&mut report, disk),
            Part::Ports => parts::ports::run(&mut report, disk),
            Part::Traffic => parts::traffic::run(&mut report, &contenders, disk),
            Part::Growth => parts::growth::run(&mut report, disk, options.growth_pods),
            Part::Size => parts::size::run(&mut report)?,
        }
        eprintln!("{part:?} took {:.0} s", started.elapsed().as_secs_f64());
    }
    print!("{}", report.markdown());
    if let Some(path) = &options.chart {
        std::fs::write(path, report.chart())?;
    }
    if options.publish {
        report.publish()?;
    }
    Ok(())
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() {
        T::value_variants()
    } else {
        chosen
    }
}
