//! Learning at once of the leases that calls save and remove.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use cleat_cni::{IoContext, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::net::unix::pipe::Receiver;

pub struct Watcher {
    inotify: Inotify,
    /// A copy of its descriptor. This is tokio's only safe way to wait for any descriptor.
    readiness: Receiver,
}

impl Watcher {
    pub fn of(directory: &Path) -> Result<Watcher> {
        let watch = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            let changes = AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_DELETE;
            inotify.add_watch(directory, changes)?;
            let copy = inotify.as_fd().try_clone_to_owned()?;
            let readiness = Receiver::from_owned_fd_unchecked(copy)?;
            Ok(Watcher { inotify, readiness })
        };
        watch().on("watch", directory)
    }

    /// Waits for changes, and returns the names of the files that were replaced or removed.
    pub async fn changed_files(&self) -> io::Result<Vec<String>> {
        self.readiness.readable().await?;
        let events = match self.readiness.try_io(|| Ok(self.inotify.read_events()?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Vec::new(),
            read => read?,
        };
        let names = events.into_iter().filter_map(|event| event.name);
        Ok(names.filter_map(|name| name.into_string().ok()).collect())
    }
}
