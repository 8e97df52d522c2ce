//! A fresh node for one contender, with its state on a real disk, and a runtime that adds little cost.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::{Host, Node, Pod, paths};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use crate::contender::{Contender, Step};
use crate::cost::{Cost, execute};

/// Below the ephemeral ports, with room for 10,000 more.
const FIRST_HOST_PORT: u16 = 10_000;
pub const POD_PORT: u16 = 80;

/// The kernel takes the previous rig's namespaces apart in the background.
const SETTLING: Duration = Duration::from_millis(700);

pub struct Rig<'a> {
    contender: &'a Contender,
    pub node: Node,
    pub outside: Host,
    disk: PathBuf,
}

/// A pod, with the runs that attach and detach it.
pub struct Job {
    pub pod: Pod,
    pub host_ports: Range<u16>,
    add: Vec<Step>,
    del: Vec<Step>,
    result: Vec<u8>,
}

impl<'a> Rig<'a> {
    pub fn new(contender: &'a Contender, disk: &Path) -> Rig<'a> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let kind = statfs(disk).unwrap_or_else(|error| panic!("{}: {error}", disk.display()));
        assert!(
            kind.filesystem_type() != TMPFS_MAGIC,
            "{} is in memory: give --disk",
            disk.display()
        );
        let name = format!(
            "cleat-bench-{}-{}",
            process::id(),
            SERIAL.fetch_add(1, Ordering::Relaxed)
        );
        let node = Node::another("node");
        let rig = Rig {
            contender,
            outside: node.outside(),
            node,
            disk: disk.join(name),
        };
        rig.node.enter(|| {
            for (name, target) in [("state", "/var/lib/cni"), ("log", "/var/log")] {
                let source = rig.disk.join(name);
                fs::create_dir_all(&source)
                    .and_then(|()| fs::create_dir_all(target))
                    .expect("room on disk");
                mount(
                    Some(&source),
                    target,
                    None::<&str>,
                    MsFlags::MS_BIND,
                    None::<&str>,
                )
                .expect("a mount");
            }
        });
        rig.node
            .cleat(["install"])
            .arg(rig.cleat_dir())
            .run()
            .success();
        // podman makes this for netavark.
        rig.node.write("/run/netavark/.keep", "");
        sleep(SETTLING);
        rig
    }

    pub fn cleat_dir(&self) -> PathBuf {
        self.disk.join("bin")
    }

    /// Pods with one host port each.
    pub fn jobs(&self, count: u16) -> Vec<Job> {
        (0..count).map(|index| self.job(index, 1)).collect()
    }

    pub fn job(&self, index: u16, ports: u16) -> Job {
        let host_ports = FIRST_HOST_PORT + index..FIRST_HOST_PORT + index + ports;
        let mapping = |port| serde_json::json!({"hostPort": port, "containerPort": POD_PORT, "protocol": "tcp"});
        let pod = self
            .node
            .pod(&format!("pod-{index}"))
            .with_id(&format!("{index:04x}").repeat(16));
        let pod = pod.with_capability("portMappings", host_ports.clone().map(mapping).collect());
        let [add, del] =
            ["ADD", "DEL"].map(|verb| self.contender.steps(verb, index, &pod, &self.cleat_dir()));
        Job {
            pod,
            host_ports,
            add,
            del,
            result: Vec::new(),
        }
    }

    /// Times work on the node.
    pub fn time(&self, work: impl FnOnce() + Send) -> Cost {
        self.node.enter(|| Cost::of(work))
    }

    /// Asserts that the pod's first and last host ports lead to it, and that it is masqueraded.
    pub fn assert_attached(&self, job: &Job) {
        job.pod.serve(Tcp, POD_PORT);
        for port in [job.host_ports.start, job.host_ports.end - 1] {
            self.outside.assert_reaches(Node::V4, port, &job.pod);
        }
        job.pod.stop_serving();
        self.outside.serve(Tcp, POD_PORT);
        let seen = job
            .pod
            .assert_reaches(Node::OUTSIDE_V4, POD_PORT, &self.outside);
        self.outside.stop_serving();
        assert_eq!(
            seen.to_string(),
            Node::V4,
            "{} does not masquerade",
            self.contender.name
        );
    }

    /// Asserts that the node itself refuses the pod's host port. A rule left behind would swallow the packet.
    pub fn assert_detached(&self, job: &Job) {
        let answer = self.outside.ask(Tcp, Node::V4, job.host_ports.start);
        let refused = answer
            .as_ref()
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
        assert!(
            refused,
            "{} left a host port behind: {answer:?}",
            self.contender.name
        );
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.disk) {
            eprintln!("cannot remove {}: {error}", self.disk.display());
        }
    }
}

impl Job {
    /// Runs on the calling thread, which must be on the node.
    pub fn add(&mut self) {
        self.result = self
            .add
            .iter()
            .fold(Vec::new(), |previous, step| run(step, &previous));
    }

    pub fn del(&self) {
        self.del
            .iter()
            .for_each(|step| drop(run(step, &self.result)));
    }

    /// Adds and deletes the pod, and returns the peak resident size of the largest process, in bytes.
    ///
    /// A child's peak starts at its parent's size, so each step is started by GNU time, which is small.
    pub fn peak_memory(&self) -> f64 {
        let (mut peak, mut result) = (0.0, Vec::new());
        for step in self.add.iter().chain(&self.del) {
            let mut time = Command::new(paths::tool("time"));
            time.arg("--format=%M").arg(&step.program);
            let (stdout, stderr) = run_through(time, step, &result);
            let kibibytes: f64 = stderr
                .lines()
                .last()
                .and_then(|line| line.parse().ok())
                .expect("a size");
            peak = f64::max(peak, kibibytes * 1024.0);
            if !stdout.is_empty() {
                result = stdout;
            }
        }
        peak
    }
}

pub fn run(step: &Step, previous: &[u8]) -> Vec<u8> {
    run_through(Command::new(&step.program), step, previous).0
}

fn run_through(mut command: Command, step: &Step, previous: &[u8]) -> (Vec<u8>, String) {
    command
        .args(&step.args)
        .env_clear()
        .env("PATH", paths::TOOLS)
        .envs(step.env.iter().cloned());
    let input = step.input.as_bytes();
    if previous.is_empty() {
        return execute(&mut command, input);
    }
    execute(
        &mut command,
        &[br#"{"prevResult":"#, previous, b",", &input[1..]].concat(),
    )
}
