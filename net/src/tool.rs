//! Running the node's own tools, for configs that only they can express.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::Doing;

/// Finds a program on `PATH`. Without that variable the system directories are searched, as a shell would.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")
        .unwrap_or("/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into());
    std::env::split_paths(&path)
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(name))
        .find(|file| file.is_file())
}

/// Runs a program with `input` on its standard input, and returns its standard output.
pub fn run(program: &Path, arguments: &[&str], input: &str) -> io::Result<String> {
    let action = format_args!("run {}", program.display());
    let mut command = Command::new(program);
    let mut child = command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .doing(action)?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || {
            stdin.map(|mut pipe| pipe.write_all(input.as_bytes()))
        })?;
        child.wait_with_output()
    })?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        return Err(io::Error::other(format!(
            "{} ended with {}: {complaint}",
            program.display(),
            output.status
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
