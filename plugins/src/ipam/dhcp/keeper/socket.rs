//! The keeper's socket. Nothing is said over it: a connection only makes a service manager start
//! the keeper, and its end tells the caller that the keeper runs.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{env, fs, process};

use cleat_cni::{Code, Error, IoContext, Result};
use cleat_ipam::files;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, AddressFamily, Shutdown, SockFlag, SockType, UnixAddr};

/// The first descriptor that a service manager passes.
const PASSED: RawFd = 3;
const UNTIL_STARTED_MILLISECONDS: u16 = 5000;

/// Connects, and waits until the listener hangs up. The reference's daemon does so at once, since
/// no request comes.
pub fn knock(path: &Path) -> nix::Result<()> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
    socket::shutdown(socket.as_raw_fd(), Shutdown::Write)?;
    let hung_up = PollFd::new(socket.as_fd(), PollFlags::POLLIN);
    poll(&mut [hung_up], UNTIL_STARTED_MILLISECONDS)?;
    Ok(())
}

/// The socket that a service manager has passed. Call this before any file is opened.
#[expect(unsafe_code, reason = "the descriptor is known only by its number")]
pub fn passed() -> Result<Option<UnixListener>> {
    if env::var("LISTEN_PID") != Ok(process::id().to_string()) {
        return Ok(None);
    }
    let is_unix_socket = socket::getsockname::<UnixAddr>(PASSED).is_ok();
    if env::var("LISTEN_FDS").as_deref() != Ok("1") || !is_unix_socket {
        let problem = "LISTEN_FDS: the keeper takes one Unix socket; pass exactly one";
        return Err(Error::new(Code::ENVIRONMENT, problem));
    }
    // SAFETY: the descriptor is open, and nothing else in this process uses it.
    Ok(Some(unsafe { UnixListener::from_raw_fd(PASSED) }))
}

/// `None` means that another process listens there, which may be the reference's daemon.
pub fn listen(path: &Path) -> Result<Option<UnixListener>> {
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        if knock(path) != Err(Errno::ECONNREFUSED) {
            return Ok(None);
        }
        files::remove(path)?;
    }
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory).on("create", directory)?;
    }
    Ok(Some(UnixListener::bind(path).on("listen on", path)?))
}
