//! The size of the binary.

use std::{fs, io};

use cleat_conformance::paths;

use crate::report::{Report, Target};
use crate::units::BYTES_PER_MB;

const TARGET_MB: Target = Target::AtMost(6.0);

pub fn run(report: &mut Report) -> io::Result<()> {
    let bytes = fs::metadata(paths::cleat())?.len();
    report.figure("The binary", bytes as f64 / BYTES_PER_MB, "MB", TARGET_MB);
    Ok(())
}
