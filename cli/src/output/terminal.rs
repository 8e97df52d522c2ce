//! Writing to standard output and standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Duration;

use cleat_cni::text;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::style::Style;

/// The first failure to write to standard output.
static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Prints the bytes as they are. A failure does not stop a command in the middle of its work; it is
/// kept for [`failure`]. A closed pipe is none: the reader has seen enough.
pub fn print(bytes: &[u8]) {
    if failure().is_some() {
        return;
    }
    let mut stdout = io::stdout();
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        let _ = FAILURE.set(error);
    }
}

/// Why the output is incomplete, if it is.
pub fn failure() -> Option<&'static io::Error> {
    FAILURE.get()
}

/// Waits for at most `limit`. Returns whether the output has failed, or its pipe is closed.
pub fn await_end_of_reader(limit: Duration) -> bool {
    let stdout = io::stdout();
    // Errors are reported whichever events are asked for.
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    let timeout = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
    failure().is_some() || poll(&mut watched, timeout).is_ok_and(|ready| ready > 0)
}

/// Prints one line, and escapes whatever in it could steer a terminal.
pub fn say(line: impl Display) {
    let line = text::printable(&line.to_string());
    print(format!("{line}\n").as_bytes());
}

/// Prints a line that begins with a word in colour.
pub fn announce(style: Style, word: &str, rest: impl Display) {
    print(style.apply(word).as_bytes());
    say(rest);
}

/// Prints one line on standard error.
pub fn complain(line: impl Display) {
    let line = text::printable(&line.to_string());
    let _ = writeln!(io::stderr(), "cleat: {line}");
}
