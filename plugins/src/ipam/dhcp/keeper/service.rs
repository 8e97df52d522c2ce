//! The keeper as a process: its lock, its socket, its signals and its end.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::Duration;

use cleat_cni::{IoContext, Result};
use cleat_engine::Node;
use cleat_ipam::files;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::{runtime, select, time};

use super::flags::{Flags, USAGE};
use super::schedule::{ROUND, Schedule};
use super::socket;
use super::watcher::Watcher;
use crate::ipam::dhcp::store::Store;
use crate::ipam::dhcp::time::Moment;

const BAD_USAGE: u8 = 2;
/// How often a keeper that waits for another's end tries the lock.
const STANDBY: Duration = Duration::from_millis(250);
/// systemd gives up on a unit that starts more than five times in ten seconds.
const SHORTEST_ACTIVATION: Duration = Duration::from_secs(3);

/// `dhcp daemon`, with the arguments that follow those two words.
pub fn main(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let node = Node::default();
    let flags = match Flags::parse(arguments) {
        Ok(flags) => flags,
        Err(problem) => {
            node.warn(&format!("{problem}; see `dhcp daemon -help`"));
            return ExitCode::from(BAD_USAGE);
        }
    };
    if flags.help {
        let _ = writeln!(io::stderr(), "{USAGE}");
        return ExitCode::SUCCESS;
    }
    match node.warn_on_error(run(&node, &flags)) {
        Some(()) => ExitCode::SUCCESS,
        None => ExitCode::FAILURE,
    }
}

/// Files that are removed when the keeper ends.
#[derive(Default)]
struct OwnFiles(Vec<PathBuf>);

impl Drop for OwnFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            let _ = files::remove(path);
        }
    }
}

fn run(node: &Node, flags: &Flags) -> Result<()> {
    let mut listener = socket::passed()?;
    let mut lock = None;
    if flags.started_by_call {
        lock = Some(take_over_from_call()?);
    }
    // While a server is down, each of its leases may have several descriptors open.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let mut keeper = Keeper {
        node,
        flags,
        store: Store::under(&flags.host_prefix, node)?,
        stays_until: Moment::now(),
    };
    let mut own_files = OwnFiles::default();
    if listener.is_some() {
        keeper.stays_until = Moment::now().plus(SHORTEST_ACTIVATION);
    } else if !flags.started_by_call {
        keeper.stays_until = Moment::NEVER;
        let path = keeper.store.reach(&flags.socket);
        listener = socket::listen(&path)?;
        if listener.is_some() {
            own_files.0.push(path);
        }
    }
    if lock.is_none() {
        lock = keeper.try_lock()?;
    }

    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let ended = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        if let Some(path) = &flags.pid_file {
            fs::write(path, process::id().to_string()).on("write", path)?;
            own_files.0.push(path.clone());
        }
        select! {
            ended = keeper.serve(lock) => ended,
            failed = hang_up_on_callers(listener) => failed,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    // A visit may be cut off anywhere, as by a kill.
    runtime.shutdown_background();
    ended
}

/// Closes what the runtime has leaked through the call, and returns the lock that the call took.
fn take_over_from_call() -> Result<File> {
    let first_leaked = io::stderr().as_raw_fd() + 1;
    for name in files::names(Path::new("/proc/self/fd"))? {
        if let Ok(descriptor) = name.parse::<RawFd>()
            && descriptor >= first_leaked
        {
            // One of them was the listing's own, and is closed already.
            let _ = nix::unistd::close(descriptor);
        }
    }
    let lock = io::stdin().as_fd().try_clone_to_owned()?;
    // The lock ends when its last descriptor is closed.
    nix::unistd::dup2_stdin(io::stdout()).map_err(io::Error::from)?;
    Ok(lock.into())
}

async fn hang_up_on_callers(listener: Option<UnixListener>) -> Result<()> {
    let Some(listener) = listener else {
        return std::future::pending().await;
    };
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    loop {
        if listener.accept().await.is_err() {
            time::sleep(STANDBY).await;
        }
    }
}

struct Keeper<'a> {
    node: &'a Node,
    flags: &'a Flags,
    store: Store,
    /// From this moment on, the keeper ends when there are no leases.
    stays_until: Moment,
}

impl Keeper<'_> {
    fn try_lock(&self) -> Result<Option<File>> {
        let Some(lock) = self.store.try_lock_as_keeper()? else {
            return Ok(None);
        };
        let publish = || -> io::Result<()> {
            lock.set_len(0)?;
            lock.write_all_at(&serde_json::to_vec(&self.flags.for_calls)?, 0)
        };
        self.node
            .warn_on_error(publish().on("write", &self.store.lock_file()));
        Ok(Some(lock))
    }

    async fn serve(&self, mut lock: Option<File>) -> Result<()> {
        loop {
            match lock.take() {
                Some(lock) => self.keep_leases(lock).await?,
                None if self.flags.started_by_call => return Ok(()),
                None => time::sleep(STANDBY).await,
            }
            // The lock is free by now. So an ADD that saves its lease after this look starts a
            // keeper itself.
            if self.stays_until.has_come() && self.store.tags()?.is_empty() {
                return Ok(());
            }
            lock = self.try_lock()?;
        }
    }

    /// Returns when the keeper may end, or someone has removed its lock file.
    async fn keep_leases(&self, lock: File) -> Result<()> {
        // Without it, new leases are found in the next round.
        let watcher = self.node.warn_on_error(Watcher::of(&self.store.directory));
        let changed_files = async || match &watcher {
            Some(watcher) => watcher.changed_files().await,
            None => std::future::pending().await,
        };
        let mut schedule = Schedule::new(self.node, &self.store, self.flags);
        let mut next_round = Moment::now();
        loop {
            if next_round.has_come() {
                self.node.warn_on_error(schedule.update_all());
                next_round = Moment::now().plus(ROUND);
            }
            let may_end = self.stays_until.has_come();
            if (may_end && schedule.is_empty()) || lock.metadata()?.nlink() == 0 {
                return Ok(());
            }
            let wake = if may_end {
                next_round
            } else {
                next_round.min(self.stays_until)
            };
            select! {
                () = time::sleep(wake.time_left()) => {}
                names = changed_files() => {
                    for tag in names?.iter().filter_map(|name| Store::tag_of(name)) {
                        schedule.update(tag);
                    }
                }
            }
        }
    }
}
