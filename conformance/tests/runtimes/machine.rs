//! A node that a container runtime may take for its own, inside `sandbox.sh`.

use std::ops::Deref;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cleat_conformance::{Answer, Host, Node};
use serde_json::Value;

use crate::this_test;

/// Where runtimes look for plugins. It starts empty.
pub const PLUGINS: &str = "/opt/cni/bin";
const LOGS: &str = "/var/log/daemons";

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
    let output = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/runtimes/sandbox.sh"
    ))
    .args(this_test::command())
    .env_clear()
    .envs(this_test::environment())
    .stdin(Stdio::null())
    .output()
    .expect("sandbox.sh is executable");
    this_test::assert_passed(&String::from_utf8_lossy(
        &[output.stderr, output.stdout].concat(),
    ));
}

impl Machine {
    fn boot() -> Self {
        let (outside, node) = (Node::another("outside"), Node::boot());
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

    pub fn configure(&self, list: &Value) {
        self.write("/etc/cni/incoming", &list.to_string());
        fs::create_dir_all("/etc/cni/net.d").unwrap();
        fs::rename("/etc/cni/incoming", "/etc/cni/net.d/10-test.conflist").unwrap();
    }

    /// Starts a program that runs until the sandbox ends.
    pub fn start_daemon(&self, name: &str, line: &str) {
        self.command("sh")
            .args(["-c", &format!("{line} </dev/null >{LOGS}/{name} 2>&1 &")])
            .run()
            .success();
    }

    pub fn log(&self, daemon: &str) -> String {
        String::from_utf8_lossy(&fs::read(Path::new(LOGS).join(daemon)).unwrap_or_default()).into()
    }

    /// Waits for a daemon's work, and shows the daemons' logs if it never comes.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline {
            if let Some(found) = look() {
                return found;
            }
            thread::sleep(Duration::from_millis(200));
        }
        let logs = self
            .command("sh")
            .args(["-c", &format!("tail -vn 25 {LOGS}/*")])
            .run()
            .stdout;
        panic!(
            "gave up waiting for {what}\n{logs}\non the node: {:#?}",
            self.leftovers()
        );
    }

    /// Waits until the test image's web server answers a neighbour on this host port.
    #[track_caller]
    pub fn wait_for_host_port(&self, port: u16) -> Answer {
        self.wait_for(&format!("host port {port}"), || {
            fetch(&self.outside, Node::V4, port)
        })
    }

    #[track_caller]
    pub fn wait_until_clean(&self) {
        self.wait_for("a clean node", || self.leftovers().is_empty().then_some(()));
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
    Answer::parse(
        &from
            .command("curl")
            .args(["--silent", "--fail", "--max-time", "3", &url])
            .run()
            .stdout,
    )
    .ok()
}
