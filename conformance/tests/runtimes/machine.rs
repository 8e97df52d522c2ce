//! A node that a container runtime may take for its own, inside `sandbox.sh`.

use std::ops::Deref;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cleat_conformance::{Answer, Host, Node, Reply, paths};
use serde_json::{Value, json};

use cleat_conformance::this_test;

/// Where runtimes look for plugins. It starts empty.
pub const PLUGINS: &str = "/opt/cni/bin";
const LOGS: &str = "/var/log/daemons";
const SANDBOX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/sandbox.sh");

/// Only [`sandboxed`] makes one, so whatever needs a `Machine` cannot run outside the sandbox.
pub struct Machine {
    node: Node,
    /// A neighbour on the node's link. The node has no default route, so nothing goes further.
    pub outside: Node,
}

/// Runs the calling test in the sandbox.
pub fn sandboxed(test: impl FnOnce(&Machine)) {
    if env::var_os("CLEAT_SANDBOX").is_some() {
        return test(&Machine::boot());
    }
    let output = Command::new(SANDBOX)
        .args(this_test::command())
        .env_clear()
        .envs(this_test::environment())
        .stdin(Stdio::null())
        .output()
        .expect("sandbox.sh is executable");
    let printed = [output.stderr, output.stdout].concat();
    this_test::assert_passed(&String::from_utf8_lossy(&printed));
}

impl Machine {
    fn boot() -> Self {
        let outside = Node::another("outside");
        let node = Node::boot();
        node.run("mount --move /opt/cgroup /sys/fs/cgroup");
        node.run("mount --make-rshared /");
        node.run(&format!("mkdir -p {LOGS} /run/lock"));
        node.join(
            "uplink",
            &[&format!("{}/24", Node::V4)],
            &outside,
            &[&format!("{}/24", Node::OUTSIDE_V4)],
        );
        Self { node, outside }
    }

    /// Puts plugins in place by rename, as an installer does.
    pub fn install_from(&self, dir: &Path, plugins: &[&str]) {
        for plugin in plugins {
            self.install_program(&dir.join(plugin), Path::new("/opt/cni/incoming"));
            fs::rename("/opt/cni/incoming", Path::new(PLUGINS).join(plugin)).unwrap();
        }
    }

    /// Installs some of the plugins under test.
    pub fn install(&self, plugins: &[&str]) {
        self.install_from(self.plugin_dir(), plugins);
    }

    /// Puts the list in place by rename, so that no runtime reads half of it.
    pub fn configure(&self, list: &Value) {
        self.write("/etc/cni/incoming", &list.to_string());
        fs::create_dir_all("/etc/cni/net.d").unwrap();
        fs::rename("/etc/cni/incoming", paths::LIST).unwrap();
    }

    /// Starts a program that runs until the sandbox ends.
    pub fn start_daemon(&self, name: &str, line: &str) -> Daemon<'_> {
        let id = self.shell(&format!("{line} </dev/null >{LOGS}/{name} 2>&1 & echo $!"));
        Daemon {
            machine: self,
            id: id.trim().into(),
        }
    }

    /// Starts one of the packaged peers as a daemon.
    pub fn start_peer(&self, name: &str, flags: &str) -> Daemon<'_> {
        let program = paths::peer(&format!("bin/{name}"));
        self.start_daemon(name, &format!("{} {flags}", program.display()))
    }

    /// Runs `cleat` as an admin would, with a command line that is split at spaces.
    pub fn cli(&self, line: &str) -> Reply {
        self.command(paths::cleat()).args(line.split(' ')).run()
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        let report = self.cli("doctor --json").json();
        assert_eq!(report["findings"], json!([]), "{report:#}");
    }

    /// Asserts that the doctor fails, with a finding of this check that has these words.
    #[track_caller]
    pub fn assert_finding(&self, check: &str, words: &[&str]) {
        let reply = self.cli("doctor --json");
        let report = reply.json();
        let is_it = |finding: &Value| {
            let text = finding.to_string();
            finding["check"] == check && words.iter().all(|word| text.contains(word))
        };
        let findings = report["findings"].as_array().unwrap();
        assert!(findings.iter().any(is_it), "{report:#}");
        assert_eq!(reply.status.code(), Some(1));
    }

    /// What a daemon has printed so far.
    pub fn log(&self, daemon: &str) -> String {
        let printed = fs::read(Path::new(LOGS).join(daemon)).unwrap_or_default();
        String::from_utf8_lossy(&printed).into()
    }

    /// Waits for a daemon's work, and shows the daemons' logs if it never comes.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline {
            if holds() {
                return;
            }
            thread::sleep(Duration::from_millis(200));
        }
        let logs = self
            .command("sh")
            .args(["-c", &format!("tail -vn 25 {LOGS}/*")])
            .run()
            .stdout;
        panic!(
            "gave up waiting until {what}\n{logs}\non the node: {:#?}",
            self.leftovers()
        );
    }

    /// Waits until the test image's web server answers a neighbour on this host port.
    #[track_caller]
    pub fn wait_for_host_port(&self, port: u16) -> Answer {
        let mut answer = None;
        self.wait_until(&format!("host port {port} answers"), || {
            answer = fetch(&self.outside, Node::V4, port);
            answer.is_some()
        });
        answer.expect("the wait ended with an answer")
    }

    #[track_caller]
    pub fn wait_until_clean(&self) {
        self.wait_until("the node is clean", || self.leftovers().is_empty());
    }
}

pub struct Daemon<'a> {
    machine: &'a Machine,
    id: String,
}

impl Daemon<'_> {
    /// Makes it hang.
    pub fn freeze(&self) {
        self.machine.run(&format!("kill -STOP {}", self.id));
    }

    /// Sends the signal of this name, and waits for the end.
    pub fn end_with(self, signal: &str) {
        self.machine.run(&format!("kill -{signal} {}", self.id));
        let process = Path::new("/proc").join(&self.id);
        self.machine
            .wait_until("it has ended", || !process.exists());
    }
}

impl Deref for Machine {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// Asks the test image's web server who it is.
pub fn fetch(from: &Host, address: &str, port: u16) -> Option<Answer> {
    let url = format!("http://{address}:{port}/cgi-bin/who");
    let options = ["--silent", "--fail", "--max-time", "3"];
    let reply = from.command("curl").args(options).arg(url).run();
    Answer::parse(&reply.stdout).ok()
}
