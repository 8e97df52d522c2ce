//! Makes the namespaces and mounts that keep a test away from the machine.

use std::fs::{self, File};
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::host::{Host, join_mounts, on_own_thread};
use crate::mounts::UNUSED;

/// Holds the tests' own files, on each node's tmpfs.
pub(crate) const SCRATCH: &str = "/var/lib/conformance";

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
        join_mounts(&File::open("/proc/self/ns/mnt").expect("/proc is mounted"));
        unshare(new_namespaces).expect("new namespaces");
        let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
        mount(UNUSED, "/", UNUSED, private, UNUSED).expect("the mounts can be made private");
        if new_namespaces.contains(CloneFlags::CLONE_NEWNET) {
            mount_new("sysfs", "/sys", "");
        }
        for dir in ["/run", "/var/lib", "/var/log"] {
            mount_tmpfs(dir);
        }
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
