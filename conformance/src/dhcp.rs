//! A real DHCP server, and the keepers that calls start on a node.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::address::ip;
use crate::call::Running;
use crate::host::Host;
use crate::node::Node;
use crate::waiting::eventually;

/// Where Cleat saves its DHCP leases.
pub const LEASES: &str = "/run/cni/cleat-dhcp";
const LOG: &str = "/run/dnsmasq.log";
const LEASE_FILE: &str = "/run/dnsmasq.leases";

impl Host {
    /// Runs dnsmasq until the result is dropped. It lends the addresses from `first` to `last` for
    /// two minutes, its shortest time. Its leases and its log outlast it.
    pub fn start_dhcp(&self, first: &str, last: &str, options: &[&str]) -> Running {
        let fixed = [
            "--no-daemon",
            "--conf-file=/dev/null",
            "--port=0",
            "--no-ping",
            "--dhcp-authoritative",
            &format!("--log-facility={LOG}"),
            &format!("--dhcp-leasefile={LEASE_FILE}"),
            &format!("--dhcp-range={first},{last},2m"),
        ];
        let server = self.command("dnsmasq").args(fixed).args(options).spawn();
        eventually("dnsmasq listens", || self.run("ss -Hlun").contains(":67"));
        server
    }

    /// How many messages of a kind, such as `DHCPACK`, dnsmasq has logged.
    pub fn dhcp_count(&self, kind: &str) -> usize {
        let log = self.enter(|| fs::read_to_string(LOG));
        log.unwrap_or_default().matches(kind).count()
    }

    /// dnsmasq's leases, one on each line: the end, the MAC, the address, the name and the client.
    pub fn dhcp_lease_file(&self) -> String {
        self.enter(|| fs::read_to_string(LEASE_FILE))
            .unwrap_or_default()
    }

    pub fn dhcp_leases(&self) -> Vec<IpAddr> {
        let file = self.dhcp_lease_file();
        let addresses = file.lines().filter_map(|line| line.split(' ').nth(2));
        addresses.map(ip).collect()
    }
}

/// The keepers of one node, which outlive the calls that start them. Dropping this ends them.
pub struct Keepers {
    /// The node's mount namespace, which only the test's own processes are in.
    mounts: PathBuf,
    /// While the node exists, no other has its namespace's number.
    _node: Host,
}

impl Node {
    /// A test that makes a DHCP lease holds this until it ends.
    pub fn keepers(&self) -> Keepers {
        let mounts = self.enter(|| fs::read_link("/proc/thread-self/ns/mnt"));
        Keepers {
            mounts: mounts.expect("/proc is mounted"),
            _node: Host::clone(self),
        }
    }
}

impl Keepers {
    /// The running keepers that calls have started.
    pub fn started_by_calls(&self) -> Vec<Pid> {
        let mut keepers = vec![];
        for process in fs::read_dir("/proc").expect("/proc is mounted").flatten() {
            let path = process.path();
            if let Ok(pid) = process.file_name().to_string_lossy().parse()
                && fs::read_link(path.join("ns/mnt")).is_ok_and(|found| found == self.mounts)
                && fs::read(path.join("cmdline")).is_ok_and(|it| it.starts_with(b"dhcp\0daemon\0"))
            {
                keepers.push(Pid::from_raw(pid));
            }
        }
        keepers
    }

    /// Kills them, and waits until their files are closed.
    pub fn kill(&self) {
        for keeper in self.started_by_calls() {
            // It may just have ended by itself.
            _ = kill(keeper, Signal::SIGKILL);
            eventually("the keeper has ended", || has_ended(keeper));
        }
    }
}

/// Whether the process is gone, or only waits to be reaped.
fn has_ended(process: Pid) -> bool {
    let Ok(status) = fs::read_to_string(format!("/proc/{process}/status")) else {
        return true;
    };
    status.contains("State:\tZ") && status.contains("Threads:\t1\n")
}

impl Drop for Keepers {
    fn drop(&mut self) {
        self.kill();
    }
}
