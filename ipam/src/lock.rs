//! Waiting for a file lock, for a bounded time.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cleat_cni::{Code, Error, IoContext, Result};

/// How long [`wait`] waits.
pub const PATIENCE: Duration = Duration::from_secs(10);

const WAITER_STACK_BYTES: usize = 64 * 1024;

/// Runs the blocking `lock` on a thread, because the kernel's locks have no timeout.
///
/// If we give up, the thread ends with the process, or closes the file as soon as it gets the lock.
pub fn wait(
    file: File,
    path: &Path,
    lock: impl FnOnce(&File) -> io::Result<()> + Send + 'static,
) -> Result<File> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .stack_size(WAITER_STACK_BYTES)
        .spawn(move || {
            let locked = lock(&file).map(|()| file);
            // Sending fails if the caller has given up. The file is then closed, and so unlocked.
            let _ = sender.send(locked);
        })
        .on("wait for", path)?;
    match receiver.recv_timeout(PATIENCE) {
        Ok(locked) => locked.on("lock", path),
        Err(_) => Err(timed_out(path)),
    }
}

fn timed_out(path: &Path) -> Error {
    let path = path.display();
    let seconds = PATIENCE.as_secs();
    let problem = format!(
        "another process has held the lock {path} for {seconds} s; \
         try again, or find it with `fuser {path}`"
    );
    Error::new(Code::TRY_AGAIN, problem)
}
