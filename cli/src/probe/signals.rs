//! Holding back the signals to stop, so that the probe can clean up first.

use std::sync::OnceLock;
use std::time::Duration;
use std::{io, thread};

use cleat_cni::Result;
use nix::sys::signal::{SigSet, Signal, raise};

const STOP_SIGNALS: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];
/// How long an interrupted probe may take to clean up. If it takes longer, some plugin hangs.
const GRACE: Duration = Duration::from_secs(30);

static RECEIVED: OnceLock<Signal> = OnceLock::new();

/// Delays each signal to stop by [`GRACE`]. The plugins inherit the mask, so Ctrl-C stops none half way.
pub fn hold() -> Result<()> {
    let signals = SigSet::from_iter(STOP_SIGNALS);
    signals.thread_block().map_err(io::Error::from)?;
    thread::Builder::new().spawn(move || deliver_late(signals))?;
    Ok(())
}

/// Whether a signal to stop has come since [`hold`].
pub fn is_interrupted() -> bool {
    RECEIVED.get().is_some()
}

fn deliver_late(signals: SigSet) -> nix::Result<()> {
    let signal = signals.wait()?;
    RECEIVED.get_or_init(|| signal);
    thread::sleep(GRACE);
    signals.thread_unblock()?;
    raise(signal)
}
