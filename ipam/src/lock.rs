//! Waiting for a file lock, for a bounded time.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use cleat_cni::{Code, Error, IoContext, Result};

pub const PATIENCE: Duration = Duration::from_secs(10);

/// Runs the blocking `lock` on a thread, since the kernel's locks have no timeout. If we give up, the thread
/// ends with the process, or closes the file as soon as it gets the lock.
pub fn wait(
    file: File,
    path: &Path,
    lock: impl FnOnce(&File) -> io::Result<()> + Send + 'static,
) -> Result<File> {
    let (sender, receiver) = mpsc::channel();
    let waiter = std::thread::Builder::new()
        .stack_size(64 << 10)
        .spawn(move || drop(sender.send(lock(&file).map(|()| file))));
    waiter.on("wait for", path)?;
    let Ok(locked) = receiver.recv_timeout(PATIENCE) else {
        let (path, seconds) = (path.display(), PATIENCE.as_secs());
        let problem = format!(
            "another process has held the lock {path} for {seconds} s; try again, or find it with `fuser {path}`"
        );
        return Err(Error::new(Code::TRY_AGAIN, problem));
    };
    locked.on("lock", path)
}
