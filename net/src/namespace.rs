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

/// An open network namespace. It lives at least as long as this value and its clones.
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
        match file {
            Some(file) if is_network_namespace(&file) => Ok(Some(Namespace(Rc::new(file)))),
            _ => Ok(None),
        }
    }

    /// The calling thread's namespace.
    pub fn own() -> io::Result<Namespace> {
        Ok(Namespace(Rc::new(open_own()?)))
    }

    /// Makes an empty namespace that is mounted nowhere, and so ends with this process however that ends.
    pub fn create() -> io::Result<Namespace> {
        let own = Namespace::own()?;
        // `unshare` moves this thread into the new namespace, and `enter` brings it back.
        let created = own.enter(|| {
            unshare(CloneFlags::CLONE_NEWNET).doing(format_args!("create a network namespace"))?;
            File::open(OWN)
        })??;
        Ok(Namespace(Rc::new(created)))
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
        let home = open_own()?;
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

fn open_own() -> io::Result<File> {
    File::open(OWN).doing(format_args!("open {OWN}"))
}

#[expect(unsafe_code, reason = "nix has no wrapper for NS_GET_NSTYPE")]
fn is_network_namespace(file: &File) -> bool {
    // SAFETY: the request takes no argument, and the descriptor is open.
    unsafe { libc::ioctl(file.as_raw_fd(), libc::NS_GET_NSTYPE) == libc::CLONE_NEWNET }
}

/// The inode of the calling thread's namespace. It differs from every other living namespace's.
pub fn own_inode() -> io::Result<u64> {
    Ok(fs::metadata(OWN).doing(format_args!("read {OWN}"))?.ino())
}

/// Whether the path leads to the calling thread's namespace. It opens nothing.
pub fn is_own_at(path: &Path) -> io::Result<bool> {
    let Ok(found) = fs::metadata(path) else {
        return Ok(false);
    };
    let own = fs::metadata(OWN).doing(format_args!("read {OWN}"))?;
    Ok(found.dev() == own.dev() && found.ino() == own.ino())
}

/// One path to each namespace that is mounted here or that a process runs in.
pub fn visible() -> io::Result<Vec<PathBuf>> {
    let mut candidates = mounted_namespaces()?;
    candidates.extend(namespaces_of_processes()?);

    let mut seen_inodes = HashSet::new();
    let mut paths = Vec::new();
    for path in candidates {
        let Ok(metadata) = fs::metadata(&path) else {
            continue;
        };
        if seen_inodes.insert(metadata.ino()) {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// The paths at which network namespaces are mounted here.
pub fn mounted_namespaces() -> io::Result<Vec<PathBuf>> {
    mounted_for(Path::new("/proc/thread-self"))
}

/// The paths at which network namespaces are mounted for the thread with this directory in /proc.
pub(crate) fn mounted_for(thread: &Path) -> io::Result<Vec<PathBuf>> {
    let mounts = fs::read(thread.join("mountinfo")).doing(format_args!("list the mounts"))?;
    let mut paths = Vec::new();
    for line in String::from_utf8_lossy(&mounts).lines() {
        let fields: Vec<&str> = line.split(' ').collect();
        if let [_id, _parent, _device, root, mount_point, ..] = fields[..]
            && root.starts_with("net:")
        {
            // The kernel writes a space in a path as an octal escape.
            paths.push(PathBuf::from(mount_point.replace("\\040", " ")));
        }
    }
    Ok(paths)
}

fn namespaces_of_processes() -> io::Result<Vec<PathBuf>> {
    let processes = processes()?.into_iter();
    Ok(processes.map(|process| process.join("ns/net")).collect())
}

/// The directory in /proc of each process that can be seen from here.
pub fn processes() -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir("/proc")?.flatten() {
        let name = entry.file_name();
        if name.as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

/// Whether this process is in the machine's first PID namespace, whose inode is fixed.
pub fn sees_every_process() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == PROC_PID_INIT_INO)
}
