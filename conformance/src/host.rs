//! A network namespace to run code and programs in: a node, a pod or an outside machine.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{panic, process, thread};

use nix::fcntl::{OFlag, openat};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;

use crate::server::Server;

/// A network namespace, and the mount namespace of the node that it is on.
#[derive(Clone)]
pub struct Host {
    name: String,
    netns: PathBuf,
    mounts: Arc<File>,
    /// The root directory with those mounts.
    root: Arc<File>,
    /// Keeps the network namespace alive. A pod has only its mount for that, so that it can vanish.
    _pin: Option<Arc<File>>,
    pub(crate) servers: Arc<Mutex<Vec<Server>>>,
}

impl Host {
    /// The namespaces of the calling thread, kept alive by this value.
    pub(crate) fn current(name: &str) -> Self {
        let net = File::open("/proc/thread-self/ns/net").expect("/proc is mounted");
        let mounts = File::open("/proc/thread-self/ns/mnt").expect("/proc is mounted");
        Self {
            name: name.into(),
            netns: format!("/proc/{}/fd/{}", process::id(), net.as_raw_fd()).into(),
            mounts: Arc::new(mounts),
            root: Arc::new(File::open("/").expect("the root directory opens")),
            _pin: Some(Arc::new(net)),
            servers: Arc::default(),
        }
    }

    /// The network namespace at `netns`, seen with this host's mounts. Nothing is held open.
    pub fn at(&self, name: &str, netns: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            netns: netns.into(),
            mounts: self.mounts.clone(),
            root: self.root.clone(),
            _pin: None,
            servers: Arc::default(),
        }
    }

    /// The name that this host's servers answer with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A path that opens the network namespace.
    pub fn netns(&self) -> &str {
        self.netns
            .to_str()
            .expect("the harness makes only UTF-8 paths")
    }

    /// Runs `work` on a thread inside this host.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            self.move_thread_in();
            work()
        })
    }

    /// Runs `work` in this host's network namespace alone. That takes no new thread, so it costs far
    /// less than [`Host::enter`]. `work` must not panic.
    pub(crate) fn in_network<T>(&self, work: impl FnOnce() -> T) -> T {
        let home = File::open("/proc/thread-self/ns/net").expect("/proc is mounted");
        let path = self.netns().trim_start_matches('/');
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
        openat(&*self.root, path, flags, Mode::empty())
            .and_then(|net| setns(net, CloneFlags::CLONE_NEWNET))
            .unwrap_or_else(|error| panic!("{}: {error}", self.netns()));
        let result = work();
        setns(home, CloneFlags::CLONE_NEWNET).expect("a thread can go back");
        result
    }

    /// Runs `work` with this host's files. A thread that has them already does the work itself.
    pub(crate) fn with_files<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let own = fs::metadata("/proc/thread-self/ns/mnt").expect("/proc is mounted");
        let wanted = self.mounts.metadata().expect("the namespace is open");
        if own.ino() == wanted.ino() {
            work()
        } else {
            self.enter(work)
        }
    }

    /// Moves the calling thread into this host for good.
    pub(crate) fn move_thread_in(&self) {
        join_mounts(&self.mounts);
        let net =
            File::open(&self.netns).unwrap_or_else(|error| panic!("{}: {error}", self.netns()));
        setns(net, CloneFlags::CLONE_NEWNET)
            .unwrap_or_else(|error| panic!("{}: {error}", self.netns()));
    }

    /// Reads a sysctl, named by its path: `net/ipv4/ip_forward`.
    #[track_caller]
    pub fn sysctl(&self, name: &str) -> String {
        match self.enter(|| fs::read_to_string(Path::new("/proc/sys").join(name))) {
            Ok(text) => text.trim().into(),
            Err(error) => panic!("{name}: {error}"),
        }
    }

    /// Writes a sysctl. Only those under `net/` belong to the namespace, so no other is allowed.
    #[track_caller]
    pub fn set_sysctl(&self, name: &str, value: &str) {
        assert!(
            name.starts_with("net/"),
            "{name} would change the whole machine"
        );
        let written = self.enter(|| fs::write(Path::new("/proc/sys").join(name), value));
        if let Err(error) = written {
            panic!("{name}: {error}");
        }
    }
}

/// Namespaces belong to a thread, so work that changes them gets one to itself.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match thread::scope(|scope| scope.spawn(work).join()) {
        Ok(result) => result,
        Err(cause) => panic::resume_unwind(cause),
    }
}

pub(crate) fn join_mounts(mounts: &File) {
    // The kernel refuses a thread that shares its root and working directory with others.
    unshare(CloneFlags::CLONE_FS).expect("a thread can have its own root");
    setns(mounts, CloneFlags::CLONE_NEWNS)
        .expect("the tests need root, to make and enter namespaces");
}
