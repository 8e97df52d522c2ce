//! Network namespaces, held by descriptor.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};

use crate::error::{Doing, Tolerate};

const OWN: &str = "/proc/thread-self/ns/net";

#[derive(Clone, Debug)]
pub struct Namespace(Rc<File>);

impl Namespace {
    /// Opens a network namespace. `None` means that the path is missing, or is anything else.
    pub fn open(path: &Path) -> io::Result<Option<Namespace>> {
        // Non-blocking, so that a FIFO at the path cannot hang the call.
        let opened = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path);
        let gone = [
            Errno::ENOENT,
            Errno::ENOTDIR,
            Errno::ESRCH,
            Errno::ENXIO,
            Errno::ENAMETOOLONG,
            Errno::ELOOP,
        ];
        let file = opened
            .tolerate(&gone)
            .doing(format_args!("open the namespace {}", path.display()))?;
        Ok(file
            .filter(is_network_namespace)
            .map(|file| Namespace(Rc::new(file))))
    }

    /// Makes an empty namespace that is mounted nowhere, and so ends with this process however that ends.
    pub fn create() -> io::Result<Namespace> {
        let own = Namespace(Rc::new(File::open(OWN).doing(format_args!("open {OWN}"))?));
        let made = own.enter(|| unshare(CloneFlags::CLONE_NEWNET).map(|()| File::open(OWN)))?;
        Ok(Namespace(Rc::new(
            made.doing(format_args!("create a network namespace"))??,
        )))
    }

    /// A path by which another process can open it, while this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.descriptor()).into()
    }

    /// Whether this is the calling thread's namespace.
    pub fn is_own(&self) -> io::Result<bool> {
        Ok(self.0.metadata()?.ino() == own_inode()?)
    }

    /// Runs `work` with the calling thread inside the namespace.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let home = File::open(OWN).doing(format_args!("open {OWN}"))?;
        setns(&*self.0, CloneFlags::CLONE_NEWNET)
            .doing(format_args!("enter the pod's namespace"))?;
        let result = work();
        setns(&home, CloneFlags::CLONE_NEWNET)
            .doing(format_args!("return to the node's namespace"))?;
        Ok(result)
    }

    pub(crate) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

#[expect(unsafe_code, reason = "nix has no wrapper for NS_GET_NSTYPE")]
fn is_network_namespace(file: &File) -> bool {
    // SAFETY: the request takes no argument, and the descriptor is open.
    unsafe { libc::ioctl(file.as_raw_fd(), libc::NS_GET_NSTYPE) == libc::CLONE_NEWNET }
}

/// The inode of the calling thread's namespace. It differs from every other living namespace's.
pub(crate) fn own_inode() -> io::Result<u64> {
    Ok(fs::metadata(OWN).doing(format_args!("read {OWN}"))?.ino())
}

/// One path to each namespace that is mounted here or that a process runs in.
pub fn visible() -> io::Result<Vec<PathBuf>> {
    let mounts = fs::read("/proc/thread-self/mountinfo").doing(format_args!("list the mounts"))?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mounted = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        fields.next().filter(|root| root.starts_with("net:"))?;
        Some(PathBuf::from(fields.next()?.replace("\\040", " ")))
    });
    let processes = fs::read_dir("/proc")?.flatten().filter(|entry| {
        entry
            .file_name()
            .as_encoded_bytes()
            .iter()
            .all(u8::is_ascii_digit)
    });
    let mut seen = HashSet::new();
    let paths = mounted.chain(processes.map(|process| process.path().join("ns/net")));
    Ok(paths
        .filter(|path| fs::metadata(path).is_ok_and(|file| seen.insert(file.ino())))
        .collect())
}

/// Whether this process is in the machine's first PID namespace, whose inode is fixed.
pub fn sees_every_process() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == PROC_PID_INIT_INO)
}
