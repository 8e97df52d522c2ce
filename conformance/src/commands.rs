//! Runs the machine's programs inside a host.

use std::path::Path;

use crate::call::Call;
use crate::host::Host;
use crate::paths;

impl Host {
    /// A program of the machine (or any absolute path), to run here with the usual `PATH`.
    pub fn command(&self, program: impl AsRef<Path>) -> Call {
        Call::new(self, paths::tool(program)).env("PATH", paths::TOOLS)
    }

    /// Runs a command line, split at spaces, that must succeed. Returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        let program = words.next().expect("the line names a program");
        self.command(program).args(words).run().success().stdout
    }

    /// Runs a shell script, each command of which must succeed. Returns what it printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let shell = self.command("sh").args(["-ec", script]);
        shell.run().success().stdout
    }
}
