//! One run of a plugin or another program, with exactly the environment and input given.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::host::Host;
use crate::mounts::Overmount;
use crate::paths;
use crate::pod::Pod;
use crate::reply::Reply;

/// A program that runs this long is taken to hang. Even under emulation, no other comes near it.
const HANG: Duration = Duration::from_secs(180);

/// Every pipe holds this many bytes, so writing them never waits for the reader.
const SMALLEST_PIPE: usize = 4096;

/// A program that is ready to start.
#[derive(Clone)]
#[must_use]
pub struct Call {
    host: Host,
    wrapper: Vec<String>,
    overmount: Option<Overmount>,
    program: PathBuf,
    args: Vec<OsString>,
    env: BTreeMap<String, OsString>,
    stdin: Vec<u8>,
}

impl Call {
    /// `program` inside `host`, with nothing in its environment but an empty `PATH`.
    pub fn new(host: &Host, program: PathBuf) -> Self {
        let env = BTreeMap::from([("PATH".into(), OsString::new())]);
        Self {
            host: host.clone(),
            wrapper: vec![],
            overmount: None,
            program,
            args: vec![],
            env,
            stdin: vec![],
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for arg in args {
            self.args.push(arg.as_ref().into());
        }
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// Runs the program under another, such as `["strace", "-f"]`.
    pub fn wrapped(mut self, wrapper: &[impl AsRef<str>]) -> Self {
        self.wrapper = wrapper.iter().map(|word| word.as_ref().into()).collect();
        self
    }

    /// Lets this program alone see `file` in place of `target`.
    pub fn with_mount(mut self, file: &Path, target: impl AsRef<Path>) -> Self {
        self.overmount = Some(Overmount::new(file, target.as_ref()));
        self
    }

    /// Sets `CNI_COMMAND` and the input.
    pub fn request(self, verb: &str, config: &Value) -> Self {
        self.env("CNI_COMMAND", verb).stdin(config.to_string())
    }

    /// Sets the variables that describe an attachment.
    pub fn pod(self, pod: &Pod) -> Self {
        self.env("CNI_CONTAINERID", &pod.container_id)
            .env("CNI_NETNS", &pod.cni_netns)
            .env("CNI_IFNAME", &pod.ifname)
            .env("CNI_ARGS", &pod.cni_args)
    }

    /// Starts the program and waits for its end.
    pub fn run(&self) -> Reply {
        self.spawn().wait()
    }

    /// Starts the program and does not wait for it.
    pub fn spawn(&self) -> Running {
        let mut command = match self.wrapper.split_first() {
            Some((wrapper, args)) => {
                let mut command = Command::new(paths::tool(wrapper));
                command.args(args).arg(&self.program);
                command
            }
            None => Command::new(&self.program),
        };
        command.args(&self.args).env_clear().envs(&self.env);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let spawned = self.host.enter(|| {
            if let Some(overmount) = &self.overmount {
                overmount.apply_to_this_thread();
            }
            command.spawn()
        });
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => panic!("{}: {error}", self.program.display()),
        };
        let mut pipe = child.stdin.take().expect("stdin is piped");
        // A program may exit without reading everything, so a broken pipe is no failure.
        if self.stdin.len() <= SMALLEST_PIPE {
            _ = pipe.write_all(&self.stdin);
        } else {
            let input = self.stdin.clone();
            thread::spawn(move || pipe.write_all(&input));
        }
        let file_name = self.program.file_name().unwrap_or_default();
        Running {
            program: file_name.to_string_lossy().into(),
            pid: child.id(),
            child: Some(child),
        }
    }
}

/// A started program. It is killed if nobody waits for it.
pub struct Running {
    program: String,
    pid: u32,
    child: Option<Child>,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid.cast_signed()), signal).expect("the child has not been reaped");
    }

    pub fn wait(mut self) -> Reply {
        let child = self
            .child
            .take()
            .expect("only wait and drop take the child");
        let (done, finished) = mpsc::channel();
        thread::spawn(move || done.send(child.wait_with_output()));
        let Ok(output) = finished.recv_timeout(HANG) else {
            self.signal(Signal::SIGKILL);
            panic!("{} hangs", self.program);
        };
        let output = output.expect("the child's pipes are readable");
        Reply {
            program: self.program.clone(),
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
