//! A description of the machine that the benchmark runs on.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use cleat_conformance::paths;

pub fn describe(disk: &Path) -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let cpu = cpu_model();
    let kernel = kernel_version();
    let file_system = file_system_of(disk);
    let load = load_average();
    format!(
        "Measured on {cores} cores ({cpu}), Linux {kernel}, with state on {file_system}. \
         The load average at the start was {load}."
    )
}

/// Where the kernel names no model, the architecture stands in for it.
fn cpu_model() -> String {
    for line in read_proc("/proc/cpuinfo").lines() {
        if line.starts_with("model name")
            && let Some((_, model)) = line.split_once(": ")
        {
            return model.into();
        }
    }
    env::consts::ARCH.into()
}

/// The release without the distribution's suffix.
fn kernel_version() -> String {
    let release = read_proc("/proc/sys/kernel/osrelease");
    let version = release.split('-').next().unwrap_or_default();
    version.trim().into()
}

fn file_system_of(directory: &Path) -> String {
    let output = Command::new(paths::tool("findmnt"))
        .args(["-nfo", "FSTYPE", "--target"])
        .arg(directory)
        .output()
        .expect("findmnt runs");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// The average over the last minute.
fn load_average() -> String {
    let averages = read_proc("/proc/loadavg");
    averages.split(' ').next().unwrap_or_default().into()
}

fn read_proc(path: &str) -> String {
    fs::read_to_string(path).expect("/proc is mounted")
}
