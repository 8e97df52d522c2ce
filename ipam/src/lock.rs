//! Waiting for a file lock for as long as its queue moves. Only a holder that is stuck ends a wait.
//!
//! A waiter watches the lock's [`Turn`], and gives up when it has seen no new one for [`PATIENCE`].
//! It shows each new turn on the locks that it holds itself, so that those who wait for these go on
//! waiting too. Two calls that wait for each other only pass old turns round, and so give up.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use cleat_cni::{Code, Error, IoContext, Result};

/// How long a holder may show no progress.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// How often a waiter looks for progress, and how often at most a holder shows it.
const TICK: Duration = Duration::from_millis(250);
const WAITER_STACK_BYTES: usize = 64 * 1024;

/// A number that changes when a lock changes hands, or its holder makes progress.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Turn(pub u64);

/// A lock that this process holds, and on which it can show its progress.
pub trait Held: Send + Sync {
    fn show(&self, turn: Turn);
}

struct Registered {
    lock: Weak<dyn Held>,
    shown: Instant,
}

static HELD: Mutex<Vec<Registered>> = Mutex::new(Vec::new());

/// From now on, and until it is dropped, `lock` shows this process's progress.
pub fn register(lock: &Arc<impl Held + 'static>) {
    let lock = Arc::downgrade(lock);
    if let Ok(mut held) = HELD.lock() {
        held.retain(|earlier| earlier.lock.strong_count() > 0);
        held.push(Registered {
            lock,
            shown: Instant::now(),
        });
    }
}

/// Shows `turn` on the locks that this process has held for a while.
pub fn show_progress(turn: Turn) {
    let Ok(mut held) = HELD.lock() else {
        return;
    };
    for registered in held.iter_mut() {
        if registered.shown.elapsed() >= TICK
            && let Some(lock) = registered.lock.upgrade()
        {
            lock.show(turn);
            registered.shown = Instant::now();
        }
    }
}

/// Waits for a lock on the whole of `file`, which the blocking `lock` takes.
///
/// The turn is made of two times. Whoever has had to queue sets that of the file. The reference
/// does not, but its work changes that of the directory.
pub fn wait(
    file: File,
    path: &Path,
    lock: impl FnOnce(&File) -> io::Result<()> + Send + 'static,
) -> Result<File> {
    let start = Instant::now();
    let take = move || lock(&file).map(|()| file);
    let file = wait_in_queue(path, take, || turn_by_times(path))?;
    if start.elapsed() >= TICK {
        // Without this, the lock is still ours, and only looks stuck.
        let _ = file.set_modified(SystemTime::now());
    }
    Ok(file)
}

fn turn_by_times(path: &Path) -> Option<Turn> {
    let mut sum: i64 = 0;
    for path in [path, path.parent()?] {
        let times = fs::metadata(path).ok()?;
        sum = sum.wrapping_add(times.mtime());
        sum = sum.wrapping_add(times.mtime_nsec());
    }
    Some(Turn(sum.cast_unsigned()))
}

/// Runs the blocking `lock` on a thread, because the kernel's locks have no timeout. Meanwhile it
/// watches `turn`.
///
/// If we give up, the thread ends with the process, or drops what `lock` returns.
pub fn wait_in_queue<T: Send + 'static>(
    path: &Path,
    lock: impl FnOnce() -> io::Result<T> + Send + 'static,
    turn: impl Fn() -> Option<Turn>,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let waiter = thread::Builder::new()
        .stack_size(WAITER_STACK_BYTES)
        .spawn(move || {
            // Sending fails if the caller has given up. The file is then closed, and so unlocked.
            let _ = sender.send(lock());
        });
    waiter.on("wait for", path)?;

    let mut seen = HashSet::new();
    let mut last_progress = Instant::now();
    while last_progress.elapsed() < PATIENCE {
        match receiver.recv_timeout(TICK) {
            Ok(locked) => return locked.on("lock", path),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Some(turn) = turn()
            && seen.insert(turn)
        {
            last_progress = Instant::now();
            show_progress(turn);
        }
    }
    Err(timed_out(path))
}

fn timed_out(path: &Path) -> Error {
    let path = path.display();
    let seconds = PATIENCE.as_secs();
    let problem = format!(
        "another process has held the lock {path} for {seconds} s with no progress; \
         try again, or find it with `fuser {path}`"
    );
    Error::new(Code::TRY_AGAIN, problem)
}
