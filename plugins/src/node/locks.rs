//! The node's locks. Each is one byte of one file, so that none leaves anything behind.
//!
//! They nest in this order: attachment, then rules, a bridge or a lease store. Another attachment's lock is
//! only ever tried, or waited for with the rules and the store unlocked.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;

use cleat_cni::{IoContext, Result};
use cleat_ipam::{digest, lock};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::Node;
use crate::attachment::Tag;

/// Held until it is dropped, or the process ends.
#[must_use]
pub struct Lock {
    _file: File,
}

impl Node {
    /// Serialises the calls for one attachment.
    pub fn lock_attachment(&self, tag: &Tag) -> Result<Lock> {
        self.lock(tag.as_str(), libc::F_WRLCK)
    }

    /// `None` means that a call for the attachment is running.
    pub fn try_lock_attachment(&self, tag: &Tag) -> Result<Option<Lock>> {
        Ok(self.try_lock(tag.as_str(), libc::F_WRLCK)?.ok())
    }

    /// Keeps the firewall rules, and the records that list them, in step.
    pub fn lock_rules(&self) -> Result<Lock> {
        self.lock("rules", libc::F_WRLCK)
    }

    /// Held only while a number is counted up.
    pub fn lock_nsids(&self) -> Result<Lock> {
        self.lock("nsids", libc::F_WRLCK)
    }

    /// Adding a port takes the lock shared. Whoever must know all the ports takes it `exclusive`.
    pub fn lock_bridge(&self, name: &str, exclusive: bool) -> Result<Lock> {
        self.lock(
            &format!("bridge {name}"),
            if exclusive {
                libc::F_WRLCK
            } else {
                libc::F_RDLCK
            },
        )
    }

    fn lock(&self, name: &str, mode: libc::c_int) -> Result<Lock> {
        self.try_lock(name, mode)?.or_else(|file| {
            let byte = byte(name, mode);
            let block =
                move |file: &File| Ok(fcntl(file, FcntlArg::F_OFD_SETLKW(&byte)).map(drop)?);
            Ok(Lock {
                _file: lock::wait(file, &self.directory()?.join("lock"), block)?,
            })
        })
    }

    /// If the lock is taken, returns the open file to wait on.
    fn try_lock(&self, name: &str, mode: libc::c_int) -> Result<Result<Lock, File>> {
        let path = self.directory()?.join("lock");
        let file = self.create(&path, |path| {
            OpenOptions::new()
                .read(true)
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)
        })?;
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&byte(name, mode))) {
            Ok(_) => Ok(Ok(Lock { _file: file })),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(Err(file)),
            Err(errno) => Err(std::io::Error::from(errno)).on("lock", &path),
        }
    }
}

fn byte(name: &str, mode: libc::c_int) -> libc::flock {
    let number = digest::of(&[name])
        .first_chunk()
        .copied()
        .map_or(0, libc::off_t::from_be_bytes);
    let (l_type, l_whence) = (mode as libc::c_short, libc::SEEK_SET as libc::c_short);
    libc::flock {
        l_type,
        l_whence,
        l_start: number & (libc::off_t::MAX >> 1),
        l_len: 1,
        l_pid: 0,
    }
}
