//! The node's locks. Each is one byte of one file, so that none leaves anything behind.
//!
//! They nest in this order: first an attachment's, and then the rules', a bridge's or a lease
//! store's. The lock of another attachment is only ever tried, or waited for while the rules and
//! the store are unlocked.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use cleat_cni::{IoContext, Result};
use cleat_ipam::{digest, lock};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::directory::StateDirectory;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Shared,
    Exclusive,
}

/// Held until it is dropped, or the process ends.
#[must_use]
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Waits for the lock called `name`, for a bounded time.
    pub(super) fn take(directory: &StateDirectory, name: &str, access: Access) -> Result<Lock> {
        let file = open(directory)?;
        let byte = byte_of(name, access);
        if try_lock(&file, &byte).on("lock", &path(directory))? {
            return Ok(Lock { _file: file });
        }
        let file = lock::wait(file, &path(directory), move |file| {
            fcntl(file, FcntlArg::F_OFD_SETLKW(&byte))?;
            Ok(())
        })?;
        Ok(Lock { _file: file })
    }

    /// Takes the lock called `name` exclusively. `None` means that another call has it.
    pub(super) fn try_take(directory: &StateDirectory, name: &str) -> Result<Option<Lock>> {
        let file = open(directory)?;
        let byte = byte_of(name, Access::Exclusive);
        if try_lock(&file, &byte).on("lock", &path(directory))? {
            Ok(Some(Lock { _file: file }))
        } else {
            Ok(None)
        }
    }
}

fn path(directory: &StateDirectory) -> PathBuf {
    directory.path().join("lock")
}

fn open(directory: &StateDirectory) -> Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true).mode(0o600);
    directory.create(&path(directory), |path| options.open(path))
}

/// Returns whether the lock was free.
fn try_lock(file: &File, byte: &libc::flock) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(byte)) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// The byte that stands for a name. Every release must pick the same one.
fn byte_of(name: &str, access: Access) -> libc::flock {
    let digest = digest::of(&[name]);
    let start = digest.first_chunk().copied().unwrap_or_default();
    let offset = libc::off_t::from_be_bytes(start) & (libc::off_t::MAX >> 1);
    let mode = match access {
        Access::Shared => libc::F_RDLCK,
        Access::Exclusive => libc::F_WRLCK,
    };
    libc::flock {
        l_type: mode as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    }
}
