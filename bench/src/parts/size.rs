//! The size of the binary.

use std::{fs, io};

use cleat_conformance::paths;

use crate::report::{Report, Target};

pub fn run(report: &mut Report) -> io::Result<()> {
    let bytes = fs::metadata(paths::cleat())?.len();
    report.figure("The binary", bytes as f64 / 1e6, "MB", Target::AtMost(4.0));
    Ok(())
}
