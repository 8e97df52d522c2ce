//! Stops a program from outside, with ptrace, just before one of its state-changing system calls.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use cleat_conformance::{Added, Call, Failure, Network, Pod, Reply};
use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use crate::parallel::count_up;

/// The shell waits to be traced, and stays as the parent that reports the program's end.
const GATE: [&str; 3] = ["sh", "-c", r#"kill -STOP $$; "$0" "$@"; exit $?"#];

/// Counts steps over every program that it runs, with their threads and children, and acts once.
pub struct Tracer<'a> {
    steps_left: usize,
    action: Option<Box<dyn FnOnce(Pid) + 'a>>,
}

impl<'a> Tracer<'a> {
    /// Sends SIGKILL to the program alone, as a runtime does, in place of this step.
    pub fn killing_at(step: usize) -> Self {
        // The program may have ended while a child of its own goes on.
        Self {
            steps_left: step,
            action: Some(Box::new(|program| _ = kill(program, Signal::SIGKILL))),
        }
    }

    /// Holds the program before this step for as long as `meanwhile` runs.
    pub fn pausing_at(step: usize, meanwhile: impl FnOnce() + 'a) -> Self {
        Self {
            steps_left: step,
            action: Some(Box::new(|_| meanwhile())),
        }
    }

    /// Whether the programs got as far as the step.
    pub fn acted(&self) -> bool {
        self.action.is_none()
    }

    pub fn add(&mut self, network: &Network, pod: &Pod) -> Result<Added, Failure> {
        let mut result = None;
        for index in plugins(network) {
            result = Some(
                self.run(network.step("ADD", index, pod, result.as_ref())?)
                    .outcome()?,
            );
        }
        Ok(result.expect("the list has a plugin").into())
    }

    pub fn del(&mut self, network: &Network, pod: &Pod) -> Result<(), Failure> {
        let cached = network.cached(pod);
        plugins(network).rev().try_for_each(|index| {
            self.run(network.step("DEL", index, pod, cached.as_ref())?)
                .outcome()
                .map(drop)
        })
    }

    pub fn gc(&mut self, network: &Network, keys: &Value) -> Result<(), Failure> {
        plugins(network).try_for_each(|index| {
            self.run(network.call("GC", index, keys.clone())?)
                .outcome()
                .map(drop)
        })
    }

    /// Not for the process's main thread, which inherits the children of threads that have ended.
    pub fn run(&mut self, call: Call) -> Reply {
        let running = call.wrapped(&GATE).spawn();
        self.follow(seize_child_of(Pid::from_raw(running.pid().cast_signed())));
        running.wait()
    }

    fn follow(&mut self, program: Pid) {
        let mut is_inside_call = HashMap::new();
        // Waits for this thread's traced tasks alone, and fails once none is left.
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
            let (task, signal) = match status {
                WaitStatus::PtraceSyscall(task) => {
                    let entering = is_inside_call
                        .entry(task)
                        .and_modify(|inside: &mut bool| *inside ^= true);
                    if *entering.or_insert(true)
                        && !self.acted()
                        && changes_state(task) == Some(true)
                    {
                        self.step(program);
                    }
                    (task, None)
                }
                WaitStatus::PtraceEvent(task, ..) => (task, None),
                WaitStatus::Stopped(task, signal) => (task, Some(signal)),
                _ => continue,
            };
            // This fails only for a task that has just been killed.
            _ = if self.acted() {
                ptrace::cont(task, signal)
            } else {
                ptrace::syscall(task, signal)
            };
        }
    }

    fn step(&mut self, program: Pid) {
        match self.steps_left.checked_sub(1) {
            Some(left) => self.steps_left = left,
            None => self.action.take().expect("the tracer has not acted")(program),
        }
    }
}

/// Runs `trial` for step 0, 1, 2... until it reports that there was no such step.
pub fn at_every_step(trial: impl Fn(usize) -> bool + Sync) {
    let steps = count_up(4, trial);
    println!("{steps} steps");
    assert!(steps >= 3, "the tracer saw only {steps} steps");
}

fn plugins(network: &Network) -> std::ops::Range<usize> {
    0..network.list()["plugins"].as_array().map_or(0, Vec::len)
}

/// Lets the stopped shell go on, and traces the program that it starts from its first instruction.
fn seize_child_of(shell: Pid) -> Pid {
    waitpid(shell, Some(WaitPidFlag::WUNTRACED)).expect("the shell stops itself");
    let forks =
        Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    ptrace::seize(
        shell,
        forks | Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_EXITKILL,
    )
    .expect("the tests need the right to use ptrace");
    kill(shell, Signal::SIGCONT).expect("the shell is there");
    loop {
        let status = waitpid(shell, Some(WaitPidFlag::__WALL)).expect("the shell is traced");
        if let WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK) =
            status
        {
            let child = ptrace::getevent(shell).expect("a fork has a child");
            ptrace::detach(shell, None).expect("the shell is stopped");
            return Pid::from_raw(child.try_into().expect("a process ID"));
        }
        ptrace::cont(shell, None).expect("the shell is stopped");
    }
}

/// Judges the call that a stopped task is about to make. `None` if the task has gone.
fn changes_state(task: Pid) -> Option<bool> {
    let line = fs::read_to_string(format!("/proc/{task}/syscall")).ok()?;
    let mut words = line.split(' ');
    let number = words.next()?.parse().ok()?;
    let args: Vec<_> = words
        .map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
        .collect();
    let creates = |flags: &u64| flags & (libc::O_CREAT | libc::O_TRUNC) as u64 != 0;
    Some(match number {
        libc::SYS_openat => creates(args.get(2)?),
        libc::SYS_sendto => !is_rtnetlink_query(task, *args.get(1)?)?,
        // A runtime's wake-up of its own event loop changes nothing.
        libc::SYS_write => !fs::read_link(format!("/proc/{task}/fd/{}", args.first()?))
            .ok()?
            .to_str()?
            .starts_with("anon_inode"),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => creates(args.get(1)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename
        | libc::SYS_renameat
        | libc::SYS_link
        | libc::SYS_symlink
        | libc::SYS_unlink
        | libc::SYS_mkdir
        | libc::SYS_rmdir
        | libc::SYS_chmod
        | libc::SYS_sendfile => true,
        libc::SYS_sendmsg
        | libc::SYS_sendmmsg
        | libc::SYS_writev
        | libc::SYS_pwrite64
        | libc::SYS_copy_file_range
        | libc::SYS_splice
        | libc::SYS_ftruncate
        | libc::SYS_renameat2
        | libc::SYS_linkat
        | libc::SYS_symlinkat
        | libc::SYS_unlinkat
        | libc::SYS_mkdirat
        | libc::SYS_fchmod
        | libc::SYS_fchmodat
        | libc::SYS_utimensat
        | libc::SYS_setxattr
        | libc::SYS_lsetxattr
        | libc::SYS_fsetxattr
        | libc::SYS_flock
        | libc::SYS_mount
        | libc::SYS_exit_group => true,
        _ => false,
    })
}

/// rtnetlink's message types come in fours: new, delete, get and set.
fn is_rtnetlink_query(task: Pid, message: u64) -> Option<bool> {
    let mut kind = [0; 2];
    File::open(format!("/proc/{task}/mem"))
        .ok()?
        .read_exact_at(&mut kind, message + 4)
        .ok()?;
    let kind = u16::from_ne_bytes(kind);
    Some(kind < 256 && kind % 4 == 2)
}
