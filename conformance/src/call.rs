//! One run of a plugin or another program, with exactly the environment and input given.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Host, Pod, paths};

/// Far above any honest call, even under emulation.
const HANG: Duration = Duration::from_secs(180);

/// A program that is ready to start.
#[derive(Clone)]
#[must_use]
pub struct Call {
    host: Host,
    wrapper: Vec<String>,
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
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().into()));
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
        let started = self.host.enter(|| command.spawn());
        let mut child =
            started.unwrap_or_else(|error| panic!("{}: {error}", self.program.display()));
        let (mut pipe, input) = (
            child.stdin.take().expect("stdin is piped"),
            self.stdin.clone(),
        );
        // A program may exit without reading everything, so a broken pipe is no failure.
        thread::spawn(move || pipe.write_all(&input));
        let program = self
            .program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Running {
            program,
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
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Reply {
            program: self.program.clone(),
            status: output.status,
            stdout,
            stderr,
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

/// How a program ended.
#[derive(Clone, Debug)]
pub struct Reply {
    pub program: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Reply {
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(
            self.status.success(),
            "{} ended with {}\n{}{}",
            self.program,
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }

    /// The output as JSON, or null if there is none.
    #[track_caller]
    pub fn json(&self) -> Value {
        if self.stdout.trim().is_empty() {
            return Value::Null;
        }
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Reads the reply as a runtime does: a result (null if there is none), or an error.
    #[track_caller]
    pub fn outcome(&self) -> Result<Value, Failure> {
        if self.status.success() {
            return Ok(self.json());
        }
        let error: Value = serde_json::from_str(&self.stdout).unwrap_or_default();
        let parts: Vec<_> = ["msg", "details"]
            .iter()
            .filter_map(|key| error[key].as_str())
            .collect();
        Err(Failure {
            plugin: self.program.clone(),
            code: error["code"].as_u64().unwrap_or(0),
            message: if parts.is_empty() {
                format!("{self:?}")
            } else {
                parts.join("; ")
            },
        })
    }
}

/// A failed call to a plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub plugin: String,
    /// 0 if the plugin gave no error object: it was missing, crashed or was killed.
    pub code: u64,
    /// The error's `msg` and `details`.
    pub message: String,
}

impl Failure {
    /// Asserts the code, and that the message contains `text`.
    #[track_caller]
    pub fn assert_is(&self, code: u64, text: &str) {
        assert!(
            self.code == code && self.message.contains(text),
            "wanted code {code} and {text:?}: {self}"
        );
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} failed with code {}: {}",
            self.plugin, self.code, self.message
        )
    }
}
