//! Searching the whole machine for a network namespace that is not the caller's.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use nix::sched::{CloneFlags, unshare};

use crate::namespace::{self, Namespace};

/// How many namespaces [`inode_is_free`] makes at most. Each takes a descriptor.
const MOST_PROBES: usize = 512;

/// One path to each network namespace that any thread runs in, has open or has mounted. That is
/// all in use only if [`namespace::sees_every_process`].
pub fn everywhere() -> io::Result<Vec<PathBuf>> {
    let mut candidates = Vec::new();
    let mut seen_mount_tables = HashSet::new();
    for process in namespace::processes()? {
        for descriptor in entries(&process.join("fd")) {
            if is_a_namespace(&descriptor) {
                candidates.push(descriptor);
            }
        }
        for thread in entries(&process.join("task")) {
            candidates.push(thread.join("ns/net"));
            // What a thread sees mounted depends on its mount namespace and on its root.
            let table = ["ns/mnt", "root"].map(|name| fs::read_link(thread.join(name)).ok());
            if seen_mount_tables.insert(table) {
                candidates.extend(mounted_below_root_of(&thread));
            }
        }
    }
    let mut seen_inodes = HashSet::new();
    candidates.retain(|path| inode(path).is_some_and(|inode| seen_inodes.insert(inode)));
    Ok(candidates)
}

/// One that was opened through a mount shows as `/` once that is unmounted.
fn is_a_namespace(descriptor: &Path) -> bool {
    let Ok(target) = fs::read_link(descriptor) else {
        return false;
    };
    if target == Path::new("/") {
        return matches!(Namespace::open(descriptor), Ok(Some(_)));
    }
    target.as_os_str().as_encoded_bytes().starts_with(b"net:[")
}

/// A thread that has ended has nothing mounted.
fn mounted_below_root_of(thread: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for mount_point in namespace::mounted_for(thread).unwrap_or_default() {
        let relative = mount_point.strip_prefix("/").unwrap_or(&mount_point);
        paths.push(thread.join("root").join(relative));
    }
    paths
}

/// Whether the network namespace that had this inode is certain to be destroyed, given that the
/// caller's own is another one.
///
/// All namespaces and the files below /proc/net share one pool of inodes. So the namespace is gone
/// if its inode is now something else's, or is free.
pub fn inode_was_given_up(wanted: u64) -> bool {
    let mut others = entries(Path::new("/proc/thread-self/ns"));
    for entry in entries(Path::new("/proc/thread-self/net")) {
        others.extend(entries(&entry));
        others.push(entry);
    }
    if others.iter().any(|path| inode(path) == Some(wanted)) {
        return true;
    }
    // The thread takes the namespaces that it enters along when it ends.
    let probe = thread::Builder::new().spawn(move || inode_is_free(wanted));
    probe.is_ok_and(|probe| matches!(probe.join(), Ok(Ok(true))))
}

/// A new namespace gets the lowest free inode. So this makes some of the cheapest kind, and holds
/// them, until one has the wanted inode or a higher one.
fn inode_is_free(wanted: u64) -> io::Result<bool> {
    let mut held = Vec::new();
    for _ in 0..MOST_PROBES {
        unshare(CloneFlags::CLONE_NEWUTS)?;
        let probe = File::open("/proc/thread-self/ns/uts")?;
        let inode = probe.metadata()?.ino();
        if inode >= wanted {
            return Ok(inode == wanted);
        }
        held.push(probe);
    }
    Ok(false)
}

fn inode(path: &Path) -> Option<u64> {
    Some(fs::metadata(path).ok()?.ino())
}

/// Nothing, for a path that is no directory or whose process has ended.
fn entries(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(directory) else {
        return Vec::new();
    };
    entries.flatten().map(|entry| entry.path()).collect()
}
