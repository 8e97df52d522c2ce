//! A network namespace to run code and programs in: a node, a pod or an outside machine.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{panic, process, thread};

use nix::sched::{CloneFlags, setns, unshare};

use crate::call::Call;
use crate::paths;
use crate::traffic::Server;

/// A network namespace, and the mount namespace of the node that it is on.
#[derive(Clone)]
pub struct Host {
    name: String,
    netns: PathBuf,
    mounts: Arc<File>,
    /// A pod has none: only its mount keeps it alive, so that it can vanish.
    _pin: Option<Arc<File>>,
    pub(crate) servers: Arc<Mutex<Vec<Server>>>,
}

impl Host {
    /// The namespaces of the calling thread, kept alive by this value.
    pub(crate) fn current(name: &str) -> Self {
        let open =
            |kind| File::open(format!("/proc/thread-self/ns/{kind}")).expect("/proc is mounted");
        let net = open("net");
        Self {
            name: name.into(),
            netns: format!("/proc/{}/fd/{}", process::id(), net.as_raw_fd()).into(),
            mounts: Arc::new(open("mnt")),
            _pin: Some(Arc::new(net)),
            servers: Arc::default(),
        }
    }

    /// The network namespace at `netns`, seen with this host's mounts. Nothing is held open.
    pub fn at(&self, name: &str, netns: impl Into<PathBuf>) -> Self {
        let mounts = self.mounts.clone();
        Self {
            name: name.into(),
            netns: netns.into(),
            mounts,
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

    pub(crate) fn move_thread_in(&self) {
        join_mounts(&self.mounts);
        let net =
            File::open(&self.netns).unwrap_or_else(|error| panic!("{}: {error}", self.netns()));
        setns(net, CloneFlags::CLONE_NEWNET)
            .unwrap_or_else(|error| panic!("{}: {error}", self.netns()));
    }

    /// A program of the machine (or any absolute path), to run here with the usual `PATH`.
    pub fn command(&self, program: impl AsRef<Path>) -> Call {
        Call::new(self, paths::tool(program)).env("PATH", paths::TOOLS)
    }

    /// Runs a command line, split at spaces, that must succeed. Returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let mut words = line.split_whitespace();
        self.command(words.next().expect("a program"))
            .args(words)
            .run()
            .success()
            .stdout
    }

    /// Reads a sysctl, named by its path: `net/ipv4/ip_forward`.
    #[track_caller]
    pub fn sysctl(&self, name: &str) -> String {
        let text = self.enter(|| fs::read_to_string(Path::new("/proc/sys").join(name)));
        text.unwrap_or_else(|error| panic!("{name}: {error}"))
            .trim()
            .into()
    }

    /// Writes a sysctl. Only those under `net/` belong to the namespace, so no other is allowed.
    #[track_caller]
    pub fn set_sysctl(&self, name: &str, value: &str) {
        assert!(
            name.starts_with("net/"),
            "{name} would change the whole machine"
        );
        let written = self.enter(|| fs::write(Path::new("/proc/sys").join(name), value));
        written.unwrap_or_else(|error| panic!("{name}: {error}"));
    }
}

/// Namespaces belong to a thread, so work that changes them gets one to itself.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}

pub(crate) fn join_mounts(mounts: &File) {
    // The kernel refuses a thread that shares its root and working directory with others.
    unshare(CloneFlags::CLONE_FS).expect("a thread can have its own root");
    setns(mounts, CloneFlags::CLONE_NEWNS)
        .expect("the tests need root, to make and enter namespaces");
}
