//! Makes the namespaces and mounts that keep a test away from the machine.

use std::fs::{self, File};
use std::path::Path;
use std::sync::OnceLock;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::host::{Host, join_mounts, on_own_thread};
use crate::mounts::UNUSED;

/// Holds the tests' own files, on each node's tmpfs.
pub(crate) const SCRATCH: &str = "/var/lib/conformance";

/// The one directory that all hosts of a test program share.
pub(crate) const SHARED: &str = "/var/lib/conformance/shared";

/// Where [`first_mounts`] has that directory. Each host then covers it with a tmpfs of its own.
const SOURCE_OF_SHARED: &str = "/var/log";

/// A host with a network namespace, a mount namespace and state directories of its own.
pub(crate) fn isolated_host(name: &str) -> Host {
    host_with(name, CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
}

/// The same, but in the calling thread's network namespace, which it changes. So this is only for
/// the virtual machine.
pub(crate) fn host_in_this_network(name: &str) -> Host {
    host_with(name, CloneFlags::CLONE_NEWNS)
}

fn host_with(name: &str, new_namespaces: CloneFlags) -> Host {
    let host = on_own_thread(|| {
        // A copy of another node's mounts would keep that node's pods alive.
        join_mounts(first_mounts());
        unshare(new_namespaces).expect("new namespaces");
        if new_namespaces.contains(CloneFlags::CLONE_NEWNET) {
            mount_new("sysfs", "/sys", "");
        }
        mount_tmpfs("/run");
        mount_tmpfs("/var/lib");
        fs::create_dir_all(SHARED).expect("the node's tmpfs is writable");
        let source = Some(SOURCE_OF_SHARED);
        mount(source, SHARED, UNUSED, MsFlags::MS_BIND, UNUSED).expect("a bind mount");
        mount_tmpfs("/var/log");
        if !Path::new("/etc/cni").is_dir() {
            overlay_etc_with_cni();
        }
        mount_tmpfs("/etc/cni");
        Host::current(name)
    });
    // A new namespace inherits these from the machine.
    host.set_sysctl("net/ipv4/ip_forward", "0");
    host.set_sysctl("net/ipv4/conf/all/rp_filter", "0");
    host.set_sysctl("net/ipv4/conf/default/rp_filter", "0");
    host.run("ip link set lo up");
    host
}

/// The mount namespace of which each host's is a copy.
fn first_mounts() -> &'static File {
    static MOUNTS: OnceLock<File> = OnceLock::new();
    MOUNTS.get_or_init(|| {
        on_own_thread(|| {
            join_mounts(&File::open("/proc/self/ns/mnt").expect("/proc is mounted"));
            unshare(CloneFlags::CLONE_NEWNS).expect("a new mount namespace");
            let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
            mount(UNUSED, "/", UNUSED, private, UNUSED).expect("the mounts can be made private");
            mount_tmpfs(SOURCE_OF_SHARED);
            File::open("/proc/thread-self/ns/mnt").expect("/proc is mounted")
        })
    })
}

/// Shows the files of `original` in `dir`. What the host changes there is its own.
pub(crate) fn mount_own_copy(host: &Host, original: &Path, dir: &Path) {
    host.enter(|| {
        let upper = dir.with_extension("upper");
        let work = dir.with_extension("work");
        for needed in [dir, &upper, &work] {
            fs::create_dir_all(needed).expect("the node's tmpfs is writable");
        }
        let layers = format!(
            "lowerdir={},upperdir={},workdir={}",
            original.display(),
            upper.display(),
            work.display()
        );
        mount_new("overlay", &dir.to_string_lossy(), &layers);
    });
}

/// Makes a network namespace that lives only by its mount on the node's file `path`.
pub(crate) fn mount_new_netns(node: &Host, path: &str) {
    node.enter(|| {
        unshare(CloneFlags::CLONE_NEWNET).expect("a new network namespace");
        let source = Some("/proc/thread-self/ns/net");
        if let Err(error) = mount(source, path, UNUSED, MsFlags::MS_BIND, UNUSED) {
            panic!("cannot mount a network namespace on {path}: {error}");
        }
    });
}

/// Gives /etc the directory `cni` to mount on, without writing to the machine's /etc.
fn overlay_etc_with_cni() {
    let upper = format!("{SCRATCH}/etc");
    let work = format!("{SCRATCH}/etc-work");
    for dir in [&format!("{upper}/cni"), &work] {
        fs::create_dir_all(dir).expect("the node's tmpfs is writable");
    }
    let layers = format!("lowerdir=/etc,upperdir={upper},workdir={work}");
    mount_new("overlay", "/etc", &layers);
}

fn mount_tmpfs(dir: &str) {
    mount_new("tmpfs", dir, "mode=755");
}

/// Mounts a new file system of a kind that needs no device.
fn mount_new(kind: &str, dir: &str, options: &str) {
    if let Err(error) = mount(Some(kind), dir, Some(kind), MsFlags::empty(), Some(options)) {
        panic!("cannot mount {kind} on {dir}: {error}");
    }
}
