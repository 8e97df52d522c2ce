//! Starting the keeper from a call.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cleat_cni::{IoContext, Result};
use cleat_engine::Node;
use cleat_engine::node::this_build::{self, RUNNING};

use super::flags::{ForCalls, STARTED_BY_CALL};
use super::socket;
use crate::ipam::dhcp::config::USUAL_SOCKET;
use crate::ipam::dhcp::store::{ROOT, Store};

const PROGRAM: &str = "dhcp";

/// Starts the keeper if there are leases and it does not run. On a node that has never had a
/// lease, this takes one system call.
pub fn start_if_needed(node: &Node) -> Result<()> {
    if !Path::new(ROOT).exists() {
        return Ok(());
    }
    let store = Store::of(node)?;
    let Some(tag) = store.tags()?.pop_first() else {
        return Ok(());
    };
    if store.has_keeper()? {
        return Ok(());
    }
    let socket = store.load(&tag)?.map(|lease| lease.socket);
    start(&store, socket.as_deref().unwrap_or(USUAL_SOCKET))?;
    node.report_repair("started the DHCP keeper, which had stopped".into());
    Ok(())
}

/// The flags that the operator has given the keeper, if it runs or a service manager starts it.
pub fn flags_for_calls(store: &Store, socket: &str) -> Result<ForCalls> {
    if !runs_or_is_activated(store, socket)? {
        return Ok(ForCalls::default());
    }
    let path = store.lock_file();
    let contents = fs::read(&path).on("read", &path)?;
    Ok(serde_json::from_slice(&contents).unwrap_or_default())
}

/// Starts the keeper unless it runs. Its leases must be saved by now, or it ends at once.
pub fn start(store: &Store, socket: &str) -> Result<()> {
    if runs_or_is_activated(store, socket)? {
        return Ok(());
    }
    // The keeper inherits the lock, so of many calls only one starts a process.
    let Some(lock) = store.try_lock_as_keeper()? else {
        return Ok(());
    };
    let program = program();
    spawn(&program, lock).on("start the DHCP keeper", &program)
}

/// A keeper that a service manager starts does not end with the runtime, so that is tried first.
fn runs_or_is_activated(store: &Store, socket: &str) -> Result<bool> {
    if store.has_keeper()? {
        return Ok(true);
    }
    Ok(socket::knock(socket.as_ref()).is_ok() && store.has_keeper()?)
}

/// No installer can write over a running program's file. So the keeper runs from its own, and not
/// from that of whichever plugin was called.
fn program() -> PathBuf {
    match fs::read_link(RUNNING).map(|path| path.with_file_name(PROGRAM)) {
        Ok(beside) if this_build::is_copy(&beside) => beside,
        _ => RUNNING.into(),
    }
}

#[expect(unsafe_code, reason = "std has no stable way to start a session")]
fn spawn(program: &Path, lock: File) -> io::Result<()> {
    // The flags of an earlier keeper end with it.
    lock.set_len(0)?;
    let mut command = Command::new(program);
    command.arg0(PROGRAM).args(["daemon", STARTED_BY_CALL]);
    command.env_clear().current_dir("/");
    // The runtime waits until nothing has the call's own output open.
    command
        .stdin(lock)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // SAFETY: setsid is one system call, which may be made between fork and exec.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    command.spawn().map(drop)
}
