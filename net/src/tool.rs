//! Running the node's own tools, for configs that only they can express.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use crate::error::Doing;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Finds a program on `PATH`. Without that variable the system directories are searched, as a shell would.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    std::env::split_paths(&path)
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(name))
        .find(|file| file.is_file())
}

/// Runs a program with `input` on its standard input, and returns its standard output.
pub fn run(program: &Path, arguments: &[&str], input: &str) -> io::Result<String> {
    let child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .doing(format_args!("run {}", program.display()))?;
    let output = feed_and_wait(child, input)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let words: Vec<&str> = stderr.split_whitespace().collect();
        return Err(io::Error::other(format!(
            "{} ended with {}: {}",
            program.display(),
            output.status,
            words.join(" ")
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Writes the input from a second thread, so that a child that prints before it has read all cannot block.
fn feed_and_wait(mut child: Child, input: &str) -> io::Result<Output> {
    let stdin = child.stdin.take();
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || {
            if let Some(mut pipe) = stdin {
                // A child that stops reading reports its failure in its exit status.
                let _ = pipe.write_all(input.as_bytes());
            }
        })?;
        child.wait_with_output()
    })
}
