//! Running the commands in a container as they would run on the node.
//!
//! The container has the node's `/` at the path in `CLEAT_NODE_ROOT`, and the process makes that its
//! root. So it sees the node's files at their usual paths, and runs the node's own iptables programs.

use std::os::unix::fs::chroot;
use std::path::Path;
use std::{env, fs, process};

use cleat_cni::{Code, Error, IoContext, Result};
use cleat_net::{Rtnl, namespace};

pub const ROOT_VARIABLE: &str = "CLEAT_NODE_ROOT";

/// Each with its number in linux/capability.h, and what it is needed for.
const CAPABILITIES: [(&str, u32, &str); 6] = [
    (
        "DAC_OVERRIDE",
        1,
        "to read and restore files that are another user's",
    ),
    ("NET_ADMIN", 12, "to read and mend links and rules"),
    ("NET_RAW", 13, "to run iptables-legacy"),
    ("SYS_CHROOT", 18, "to run the node's own programs"),
    (
        "SYS_PTRACE",
        19,
        "to find the namespaces of the node's processes",
    ),
    ("SYS_ADMIN", 21, "to look into pods"),
];

/// Does nothing unless the variable is set.
pub fn enter_the_node() -> Result<()> {
    let Some(root) = env::var_os(ROOT_VARIABLE).filter(|root| !root.is_empty()) else {
        return Ok(());
    };
    let root = Path::new(&root);
    check_capabilities()?;
    check_mount(root)?;
    chroot(root).on("change the root directory to", root)?;
    env::set_current_dir("/").on("enter", root)?;
    check_namespaces()
}

fn lacks(what: &str, remedy: &str) -> Error {
    Error::new(
        Code::ENVIRONMENT,
        format!("this container lacks {what}; {remedy}"),
    )
}

fn check_capabilities() -> Result<()> {
    let file = Path::new("/proc/self/status");
    let status = fs::read_to_string(file).on("read", file)?;
    let digits = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = u64::from_str_radix(digits.unwrap_or_default().trim(), 16).unwrap_or(0);
    let mut missing = Vec::new();
    for (name, number, purpose) in CAPABILITIES {
        if effective & (1 << number) == 0 {
            missing.push(format!("the capability {name}, {purpose}"));
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let remedy = "run it as root, and add what is missing to securityContext.capabilities";
    Err(lacks(&missing.join(", and "), remedy))
}

fn check_mount(root: &Path) -> Result<()> {
    let path = root.display();
    if !root.join("proc/self").exists() {
        let what = format!("the mount of the node's / at {path}, which {ROOT_VARIABLE} names");
        return Err(lacks(&what, "mount the hostPath / there"));
    }
    let file = Path::new("/proc/self/mountinfo");
    let mounts = fs::read(file).on("read", file)?;
    let mounts = String::from_utf8_lossy(&mounts);
    // The fifth field is the mount point. Those that begin so say that it follows another mount.
    let is_private = |line: &str| !line.contains(" master:") && !line.contains(" shared:");
    let mut at_root = mounts.lines().filter(|line| {
        line.split(' ')
            .nth(4)
            .is_some_and(|it| Path::new(it) == root)
    });
    if at_root.next_back().is_some_and(is_private) {
        let what = format!("the node's later mounts under {path}, such as new pods' namespaces");
        return Err(lacks(
            &what,
            "give that mount mountPropagation: HostToContainer",
        ));
    }
    Ok(())
}

/// By now /proc and /sys are the node's.
fn check_namespaces() -> Result<()> {
    let id_on_the_node = fs::read_link("/proc/self").unwrap_or_default();
    if id_on_the_node != Path::new(&process::id().to_string()) {
        return Err(lacks("the node's processes", "set hostPID: true"));
    }
    let first_process = fs::read_link("/proc/1/ns/net").unwrap_or_default();
    if first_process == Path::new(&format!("net:[{}]", namespace::own_inode()?)) {
        return Ok(());
    }
    for link in Rtnl::open()?.links()? {
        let mac = fs::read_to_string(format!("/sys/class/net/{}/address", link.name));
        let is_the_nodes = mac.is_ok_and(|mac| mac.trim() == cleat_cni::Mac(link.mac).to_string());
        if is_the_nodes && link.mac != [0; 6] {
            return Ok(());
        }
    }
    Err(lacks("the node's network", "set hostNetwork: true"))
}
