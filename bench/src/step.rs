//! One call of a program, as a runtime makes it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use cleat_conformance::{Pod, lists, paths};
use serde_json::Value;

use crate::units::BYTES_PER_KIB;

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Add,
    Del,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Verb::Add => "ADD",
            Verb::Del => "DEL",
        }
    }
}

/// The input is prepared here, so that the benchmark does little work on the clock.
pub struct Step {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// A JSON object.
    pub input: String,
}

/// What a step printed, and the peak resident size of its largest process.
pub struct MemoryUse {
    pub stdout: Vec<u8>,
    pub peak_bytes: f64,
}

impl Step {
    /// A call of the plugin that `config` names, which lies in `plugin_dir`.
    pub fn plugin(plugin_dir: &Path, verb: Verb, pod: &Pod, config: Value) -> Step {
        let plugin = config["type"].as_str().expect("a plugin has a type");
        let cni_args = format!(
            "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME={}",
            pod.name()
        );
        Step {
            program: plugin_dir.join(plugin),
            args: Vec::new(),
            env: vec![
                ("CNI_COMMAND", verb.name().into()),
                ("CNI_CONTAINERID", pod.container_id.clone()),
                ("CNI_NETNS", pod.cni_netns.clone()),
                ("CNI_IFNAME", pod.ifname.clone()),
                ("CNI_ARGS", cni_args),
                ("CNI_PATH", plugin_dir.display().to_string()),
            ],
            input: lists::single(config).to_string(),
        }
    }

    /// Runs the program, and returns what it printed. `previous_result` is empty if there is none.
    pub fn run(&self, previous_result: &[u8]) -> Vec<u8> {
        let command = Command::new(&self.program);
        self.run_with(command, previous_result).stdout
    }

    /// Runs the program under GNU time. A child's peak starts at its parent's size, and GNU time is
    /// a small parent.
    pub fn measure_memory(&self, previous_result: &[u8]) -> MemoryUse {
        let mut time = Command::new(paths::tool("time"));
        time.arg("--format=%M").arg(&self.program);
        let output = self.run_with(time, previous_result);
        let stderr = String::from_utf8_lossy(&output.stderr);
        let last_line = stderr.lines().last().unwrap_or_default();
        let kibibytes: f64 = last_line.parse().expect("a size");
        MemoryUse {
            stdout: output.stdout,
            peak_bytes: kibibytes * BYTES_PER_KIB,
        }
    }

    fn run_with(&self, mut command: Command, previous_result: &[u8]) -> Output {
        command
            .args(&self.args)
            .env_clear()
            .env("PATH", paths::TOOLS)
            .envs(self.env.iter().cloned());
        let input = self.input.as_bytes();
        if previous_result.is_empty() {
            return execute(&mut command, input);
        }
        // The result is spliced in as the first key, because parsing JSON would be on the clock.
        let after_brace = &input[1..];
        let input = [br#"{"prevResult":"#, previous_result, b",", after_brace].concat();
        execute(&mut command, &input)
    }
}

/// Runs a program that must succeed.
fn execute(command: &mut Command, input: &[u8]) -> Output {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut stdin = child.stdin.take().expect("stdin is piped");
    // Every contender reads all of its input before it writes much, so this cannot deadlock.
    let written = stdin.write_all(input);
    drop(stdin);
    let output = child
        .wait_with_output()
        .expect("the child's pipes are readable");
    assert!(
        output.status.success() && written.is_ok(),
        "{command:?} ended with {}\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    output
}
