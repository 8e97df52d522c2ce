//! Waits for something that happens in the background.

use std::thread;
use std::time::{Duration, Instant};

/// This bound only guards against a hang.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);

/// Asks `holds` again and again until it is true. `what` names the condition if it never is.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + LONGEST_WAIT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(PAUSE);
    }
}
