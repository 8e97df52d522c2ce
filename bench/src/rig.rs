//! A fresh node for one contender, with its state on a real disk.

use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::Duration;
use std::{fs, process};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::{Call, Host, Node, Pod, eventually};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use serde_json::{Value, json};

use crate::contender::{Contender, GATEWAY, Interface, Kind, address_of};
use crate::cost::Cost;
use crate::job::Job;
use crate::step::Verb;

/// This is below the ephemeral ports, with room for 10,000 more.
const FIRST_HOST_PORT: u16 = 10_000;
pub const POD_PORT: u16 = 80;

/// A new rig waits this long, because the kernel takes the previous rig's namespaces apart in the
/// background.
const SETTLING_TIME: Duration = Duration::from_millis(700);

pub struct Rig<'a> {
    contender: &'a Contender,
    pub node: Node,
    /// Another machine on the node's network.
    pub outside: Host,
    /// The rig's own directory on the disk, which is removed with it.
    directory: PathBuf,
}

impl<'a> Rig<'a> {
    pub fn new(contender: &'a Contender, disk: &Path) -> Rig<'a> {
        assert_real_disk(disk);
        let node = Node::another("node");
        let rig = Rig {
            contender,
            outside: node.outside(),
            node,
            directory: disk.join(unique_name()),
        };
        rig.node.enter(|| {
            bind_mount(&rig.directory.join("state"), "/var/lib/cni");
            bind_mount(&rig.directory.join("log"), "/var/log");
        });
        rig.cleat("install").arg(rig.cleat_dir()).run().success();
        // netavark expects podman to have made this directory.
        rig.node.write("/run/netavark/.keep", "");
        rig.prepare_for_the_bare_program();
        sleep(SETTLING_TIME);
        rig
    }

    fn prepare_for_the_bare_program(&self) {
        let Contender {
            kind, interface, ..
        } = *self.contender;
        if matches!(kind, Kind::Bare | Kind::BareWithRules) && interface == Interface::Bridge {
            self.node.run("ip link add cni0 index 99 up type bridge");
            self.node
                .run(&format!("ip address add {GATEWAY}/22 dev cni0"));
        }
        if kind == Kind::BareWithRules {
            self.node.write("/proc/sys/net/ipv4/ip_forward", "1");
            self.node
                .write("/run/table.nft", include_str!("../bare/table.nft"));
            self.node.run("nft -f /run/table.nft");
        }
    }

    /// Where Cleat's plugins are installed.
    pub fn cleat_dir(&self) -> PathBuf {
        self.directory.join("bin")
    }

    /// The `cleat` command, with a command line that is split at spaces.
    pub fn cleat(&self, line: &str) -> Call {
        self.node
            .command(self.contender.cleat_program())
            .args(line.split(' '))
            .env("CNI_PATH", self.cleat_dir())
    }

    /// Pods with one host port each, numbered from zero.
    pub fn jobs(&self, count: u16) -> Vec<Job> {
        (0..count).map(|index| self.job(index)).collect()
    }

    /// The same, already attached.
    pub fn started_jobs(&self, count: u16) -> Vec<Job> {
        let mut jobs = self.jobs(count);
        self.node.enter(|| jobs.iter_mut().for_each(Job::add));
        jobs
    }

    /// Attaches pods one at a time, checks each, and returns what their ADDs have cost.
    pub fn fill(&self, count: u16) -> Vec<Cost> {
        let mut costs = Vec::new();
        for job in &mut self.jobs(count) {
            costs.push(self.time(|| job.add()));
            self.assert_attached(job);
            // All namespaces share one neighbour table, of 1,024 entries by default.
            self.node.run("ip neighbour flush to 10.0.0.0/8");
            job.pod.run("ip neighbour flush dev eth0");
        }
        costs
    }

    /// Pod number `index`, with one host port.
    pub fn job(&self, index: u16) -> Job {
        let port = FIRST_HOST_PORT + index;
        self.job_with_ports(index, port..=port)
    }

    /// The first pod of the node, with any number of host ports.
    pub fn only_job(&self, port_count: u16) -> Job {
        self.job_with_ports(0, FIRST_HOST_PORT..=FIRST_HOST_PORT + port_count - 1)
    }

    pub fn job_with_ports(&self, index: u16, host_ports: RangeInclusive<u16>) -> Job {
        let mappings = host_ports.clone().map(port_mapping).collect();
        let pod = self.pod(index).with_capability("portMappings", mappings);
        let cleat_dir = self.cleat_dir();
        Job {
            add_steps: self.contender.steps(Verb::Add, index, &pod, &cleat_dir),
            del_steps: self.contender.steps(Verb::Del, index, &pod, &cleat_dir),
            pod,
            host_ports,
            result: Vec::new(),
        }
    }

    /// Pod number `index`, with a macvlan and no host port.
    pub fn macvlan_job(&self, index: u16) -> Job {
        let pod = self.pod(index);
        let cleat_dir = self.cleat_dir();
        let step = |verb| self.contender.macvlan_step(verb, index, &pod, &cleat_dir);
        Job {
            add_steps: vec![step(Verb::Add)],
            del_steps: vec![step(Verb::Del)],
            pod,
            host_ports: 0..=0,
            result: Vec::new(),
        }
    }

    fn pod(&self, index: u16) -> Pod {
        // A runtime's container IDs have 64 hex digits.
        let container_id = format!("{index:04x}").repeat(16);
        let pod = self.node.pod(&format!("pod-{index}"));
        pod.with_id(&container_id)
    }

    /// Times work on the node.
    pub fn time(&self, work: impl FnOnce() + Send) -> Cost {
        self.node.enter(|| Cost::of(work))
    }

    /// Asserts that the pod's first and last host ports lead to it, and that it is masqueraded.
    pub fn assert_attached(&self, job: &Job) {
        job.pod.serve(Tcp, POD_PORT);
        if self.contender.kind == Kind::Bare {
            // It makes no rules, and does not wait for the link.
            eventually("it runs", || job.pod.link("eth0")["operstate"] == "UP");
            let address = address_of(*job.host_ports.start() - FIRST_HOST_PORT);
            self.node.assert_reaches(address, POD_PORT, &job.pod);
            return job.pod.stop_serving();
        }
        for port in [*job.host_ports.start(), job.last_host_port()] {
            self.outside.assert_reaches(Node::V4, port, &job.pod);
        }
        job.pod.stop_serving();

        self.outside.serve(Tcp, POD_PORT);
        let source_seen = job
            .pod
            .assert_reaches(Node::OUTSIDE_V4, POD_PORT, &self.outside);
        self.outside.stop_serving();
        assert_eq!(
            source_seen.to_string(),
            Node::V4,
            "{} does not masquerade",
            self.contender.name
        );
    }

    /// Asserts that the node itself refuses the pod's host port. A rule that was left behind would
    /// swallow the packet.
    pub fn assert_detached(&self, job: &Job) {
        let answer = self.outside.ask(Tcp, Node::V4, *job.host_ports.start());
        let refused = answer
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
        assert!(
            refused,
            "{} left a host port behind: {answer:?}",
            self.contender.name
        );
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.directory) {
            eprintln!("cannot remove {}: {error}", self.directory.display());
        }
    }
}

fn assert_real_disk(disk: &Path) {
    let status = statfs(disk).unwrap_or_else(|error| panic!("{}: {error}", disk.display()));
    assert!(
        status.filesystem_type() != TMPFS_MAGIC,
        "{} is in memory: give --disk",
        disk.display()
    );
}

fn unique_name() -> String {
    static NEXT_SERIAL: AtomicU32 = AtomicU32::new(0);
    let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
    format!("cleat-bench-{}-{serial}", process::id())
}

/// Creates both directories, and mounts the first on the second.
fn bind_mount(source: &Path, target: &str) {
    fs::create_dir_all(source).expect("room on disk");
    fs::create_dir_all(target).expect("room on disk");
    let file_system: Option<&str> = None;
    let options: Option<&str> = None;
    mount(Some(source), target, file_system, MsFlags::MS_BIND, options).expect("a mount");
}

fn port_mapping(host_port: u16) -> Value {
    json!({"hostPort": host_port, "containerPort": POD_PORT, "protocol": "tcp"})
}
