//! Stops a program from outside, with ptrace, just before one of its state-changing system calls.

use std::collections::HashSet;
use std::ops::Range;

use crate::call::Call;
use crate::network::Network;
use crate::pod::Pod;
use crate::reply::{Failure, Reply};
use crate::result::Added;
use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use crate::system_calls::{changes_state, starts_a_session};
use crate::trials::count_up;

/// The shell waits to be traced, and stays as the parent that reports the program's end.
const GATE: [&str; 3] = ["sh", "-c", r#"kill -STOP $$; "$0" "$@"; exit $?"#];

const TRIALS_AT_ONCE: usize = 4;

/// Every traced call takes at least this many steps, unless the tracer is blind to them.
const FEWEST_STEPS: usize = 3;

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

    /// Asserts that a call failed only if the tracer killed it.
    #[track_caller]
    pub fn assert_killed_or_passed<T>(&self, outcome: Result<T, Failure>) {
        if let Err(failure) = outcome {
            assert!(self.acted(), "{failure}");
        }
    }

    pub fn add(&mut self, network: &Network, pod: &Pod) -> Result<Added, Failure> {
        let mut result = None;
        for index in plugins(network) {
            let call = network.step("ADD", index, pod, result.as_ref())?;
            result = Some(self.run(call).outcome()?);
        }
        Ok(result.expect("the list has a plugin").into())
    }

    pub fn del(&mut self, network: &Network, pod: &Pod) -> Result<(), Failure> {
        let cached = network.cached(pod);
        for index in plugins(network).rev() {
            let call = network.step("DEL", index, pod, cached.as_ref())?;
            self.run(call).outcome()?;
        }
        Ok(())
    }

    pub fn gc(&mut self, network: &Network, keys: &Value) -> Result<(), Failure> {
        for index in plugins(network) {
            let call = network.call("GC", index, keys.clone())?;
            self.run(call).outcome()?;
        }
        Ok(())
    }

    /// Runs one program under the tracer. Do not call it on the process's main thread, which
    /// inherits the children of threads that have ended.
    pub fn run(&mut self, call: Call) -> Reply {
        let running = call.wrapped(&GATE).spawn();
        let shell = Pid::from_raw(running.pid().cast_signed());
        self.follow(seize_child_of(shell));
        running.wait()
    }

    fn follow(&mut self, program: Pid) {
        // A task stops twice for each system call: as it enters, and as it leaves.
        let mut inside_a_call = HashSet::new();
        // This waits for this thread's traced tasks alone, and fails once none is left.
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
            match status {
                WaitStatus::PtraceSyscall(task) => {
                    if inside_a_call.contains(&task) {
                        inside_a_call.remove(&task);
                    } else if starts_a_session(task) {
                        // The DHCP keeper outlives the call.
                        _ = ptrace::detach(task, None);
                        continue;
                    } else {
                        inside_a_call.insert(task);
                        self.before_call(task, program);
                    }
                    self.resume(task, None);
                }
                WaitStatus::PtraceEvent(task, ..) => self.resume(task, None),
                WaitStatus::Stopped(task, signal) => self.resume(task, Some(signal)),
                _ => {}
            }
        }
    }

    /// Counts the call that `task` is about to make if it is a step, and acts if it is the chosen one.
    fn before_call(&mut self, task: Pid, program: Pid) {
        if self.acted() || changes_state(task) != Some(true) {
            return;
        }
        if self.steps_left > 0 {
            self.steps_left -= 1;
        } else if let Some(action) = self.action.take() {
            action(program);
        }
    }

    fn resume(&self, task: Pid, signal: Option<Signal>) {
        // This fails only for a task that has just been killed.
        _ = if self.acted() {
            ptrace::cont(task, signal)
        } else {
            ptrace::syscall(task, signal)
        };
    }
}

/// Runs `trial` for step 0, 1, 2... until it reports that there was no such step.
pub fn at_every_step(trial: impl Fn(usize) -> bool + Sync) {
    assert_saw_enough(count_up(TRIALS_AT_ONCE, trial));
}

/// The same, one step after the other, so that the trials can share a node.
pub fn at_every_step_in_turn(trial: impl Fn(usize) -> bool + Sync) {
    assert_saw_enough(count_up(1, trial));
}

fn assert_saw_enough(steps: usize) {
    println!("{steps} steps");
    assert!(steps >= FEWEST_STEPS, "the tracer saw only {steps} steps");
}

/// The positions of the list's plugins.
fn plugins(network: &Network) -> Range<usize> {
    let plugins = network.list()["plugins"].as_array();
    0..plugins.expect("a list has plugins").len()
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
