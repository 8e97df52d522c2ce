//! The node's locks. Each is a range of one file, so that none leaves anything behind. The range's
//! first byte stands for the lock's name. Its length is the holder's [`Turn`], by which those who
//! wait can see that the queue moves.
//!
//! They nest in this order: first an attachment's, and then the rules', a bridge's or a lease
//! store's. The lock of another attachment is only ever tried, or waited for while the rules and
//! the store are unlocked.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use cleat_cni::{IoContext, Result};
use cleat_ipam::digest;
use cleat_ipam::lock::{self, Held, Turn};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::dup;

use super::directory::{StateDirectory, is_out_of_space};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Shared,
    Exclusive,
}

/// The longest range. Names lie far enough apart that their ranges do not meet.
const LONGEST_RANGE: u64 = 1 << 16;

/// Held until it is dropped, or the process ends.
#[must_use]
pub struct Lock {
    /// `None` if the file is missing and there is no room to make it. Then no other call holds a
    /// lock or can save a record, and a DEL must still go through.
    range: Option<Arc<Range>>,
}

/// Refers to a lock without keeping it held.
#[derive(Default)]
pub(super) struct WeakLock(Weak<Range>);

/// The part of the file that stands for one name.
struct Range {
    file: File,
    start: libc::off_t,
    access: Access,
    /// Whether another process may have the file open too.
    is_inherited: AtomicBool,
}

impl Lock {
    /// Waits for the lock called `name`, unless its holder is stuck.
    pub(super) fn take(directory: &StateDirectory, name: &str, access: Access) -> Result<Lock> {
        let Some(range) = Range::open(directory, name, access)? else {
            return Ok(Lock { range: None });
        };
        let path = path(directory);
        if !range.try_lock(new_turn()).on("lock", &path)? {
            let waiting = Arc::clone(&range);
            lock::wait_in_queue(&path, move || waiting.lock(), || range.holders_turn())?;
        }
        Ok(Lock::holding(range))
    }

    /// Takes the lock called `name` exclusively. `None` means that another call has it.
    pub(super) fn try_take(directory: &StateDirectory, name: &str) -> Result<Option<Lock>> {
        let Some(range) = Range::open(directory, name, Access::Exclusive)? else {
            return Ok(Some(Lock { range: None }));
        };
        if range.try_lock(new_turn()).on("lock", &path(directory))? {
            Ok(Some(Lock::holding(range)))
        } else {
            Ok(None)
        }
    }

    pub(super) fn downgrade(&self) -> WeakLock {
        WeakLock(self.range.as_ref().map(Arc::downgrade).unwrap_or_default())
    }

    fn holding(range: Arc<Range>) -> Lock {
        // Getting one more lock shows that the holder of the earlier ones is not stuck.
        lock::show_progress(new_turn());
        lock::register(&range);
        Lock { range: Some(range) }
    }
}

impl WeakLock {
    /// A descriptor through which the programs that start while it is open hold the lock too.
    /// `None` means that the lock is not held.
    pub(super) fn inheritable(&self) -> io::Result<Option<OwnedFd>> {
        let Some(range) = self.0.upgrade() else {
            return Ok(None);
        };
        range.is_inherited.store(true, Ordering::Relaxed);
        // Unlike the original, the copy stays open across `exec`.
        Ok(Some(dup(&range.file)?))
    }
}

impl Range {
    fn open(directory: &StateDirectory, name: &str, access: Access) -> Result<Option<Arc<Range>>> {
        let Some(file) = open(directory)? else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Range {
            file,
            start: start_of(name),
            access,
            is_inherited: AtomicBool::new(false),
        })))
    }

    /// Returns whether the lock was free.
    fn try_lock(&self, turn: Turn) -> io::Result<bool> {
        match fcntl(&self.file, FcntlArg::F_OFD_SETLK(&self.request(turn))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    fn lock(&self) -> io::Result<()> {
        let request = self.request(new_turn());
        fcntl(&self.file, FcntlArg::F_OFD_SETLKW(&request))?;
        Ok(())
    }

    fn holders_turn(&self) -> Option<Turn> {
        let mut holder = self.request(Turn(0));
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut holder)).ok()?;
        let length = u64::try_from(holder.l_len).ok()?;
        Some(Turn(length.checked_sub(1)?))
    }

    fn request(&self, turn: Turn) -> libc::flock {
        let mode = match self.access {
            Access::Shared => libc::F_RDLCK,
            Access::Exclusive => libc::F_WRLCK,
        };
        libc::flock {
            l_type: mode as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: self.start,
            l_len: (turn.0 % LONGEST_RANGE + 1) as libc::off_t,
            l_pid: 0,
        }
    }
}

impl Drop for Range {
    /// Closing the file does not end the lock if a program has left a process in the background.
    fn drop(&mut self) {
        if self.is_inherited.load(Ordering::Relaxed) {
            let whole = libc::flock {
                l_type: libc::F_UNLCK as libc::c_short,
                l_len: LONGEST_RANGE as libc::off_t,
                ..self.request(Turn(0))
            };
            let _ = fcntl(&self.file, FcntlArg::F_OFD_SETLK(&whole));
        }
    }
}

impl Held for Range {
    /// Lengthens or shortens the range. Its first byte stays locked throughout.
    fn show(&self, turn: Turn) {
        let wanted = self.request(turn);
        let beyond = libc::flock {
            l_type: libc::F_UNLCK as libc::c_short,
            l_start: wanted.l_start + wanted.l_len,
            l_len: LONGEST_RANGE as libc::off_t,
            ..wanted
        };
        // If this fails, the lock is still held, and only looks stuck.
        for request in [wanted, beyond] {
            let _ = fcntl(&self.file, FcntlArg::F_OFD_SETLK(&request));
        }
    }
}

/// A turn that is unlikely to be that of a recent holder.
fn new_turn() -> Turn {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Turn(now.subsec_micros().into())
}

fn path(directory: &StateDirectory) -> PathBuf {
    directory.path().join("lock")
}

fn open(directory: &StateDirectory) -> Result<Option<File>> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true).mode(0o600);
    let path = path(directory);
    match directory.try_create(&path, |path| options.open(path)) {
        Err(error) if is_out_of_space(&error) => Ok(None),
        opened => Ok(Some(opened.on("write", &path)?)),
    }
}

/// The byte that stands for a name. Every release must pick the same one.
fn start_of(name: &str) -> libc::off_t {
    let digest = digest::of(&[name]);
    let start = digest.first_chunk().copied().unwrap_or_default();
    libc::off_t::from_be_bytes(start) & (libc::off_t::MAX >> 1)
}
