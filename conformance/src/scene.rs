//! A node with one network, and the moves that tests make on it.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::allocator::assert_range_is_full;
use crate::configs::{SMALL, WIDE, sized};
use crate::lists::{self, Patch};
use crate::names::unique;
use crate::network::Network;
use crate::node::Node;
use crate::parallel::at_once;
use crate::paths::{self, STORE};
use crate::pod::Pod;
use crate::protocol::Protocol::Tcp;
use crate::reach::assert_reaches;
use crate::reply::Failure;
use crate::started::Started;
use crate::waiting::eventually;

/// The sysctl that turns IPv6's duplicate address detection on for new links.
pub const DAD: &str = "net/ipv6/conf/default/accept_dad";

/// No range that a test fills is larger than this.
const LARGEST_RANGE: usize = 16;

#[derive(Clone)]
pub struct Scene {
    node: Arc<Node>,
    pub network: Network,
    /// Another suite's plugin makes the pods' interfaces.
    is_foreign: bool,
}

impl Scene {
    /// Boots a node and moves the thread into it.
    pub fn new(list: Value) -> Self {
        Self::on(Node::boot(), list)
    }

    /// The node has its tools, since the reference cannot run without them. DAD is off, so that a
    /// wait for it fails only the test that is about it, and not every test that uses IPv6.
    pub fn on(node: Node, list: Value) -> Self {
        node.set_sysctl(DAD, "0");
        Self {
            network: node.network(list).with_tools(),
            node: Arc::new(node),
            is_foreign: false,
        }
    }

    pub fn small(subnets: &str) -> Self {
        Self::new(sized(subnets, SMALL))
    }

    pub fn wide() -> Self {
        Self::new(lists::bridged(WIDE))
    }

    pub fn with_list(&self, list: Value) -> Self {
        self.with_network(self.network.with_list(list))
    }

    pub fn with_reference(&self) -> Self {
        self.with_foreign_network(self.network.with_reference())
    }

    /// Installs the last release beside the build under test, and runs that.
    pub fn with_released(&self) -> Self {
        let dir = self.directory("released");
        let install = self.command(paths::released()).arg("install").arg(&dir);
        install.run().success();
        // Another vendor's plugins stay where they are.
        let mut dirs = self.network.path().to_vec();
        for entry in &mut dirs {
            if entry == self.plugin_dir() {
                entry.clone_from(&dir);
            }
        }
        self.with_path(&dirs)
    }

    /// A caller on the same node that reads another boot ID, as in a container which masks that file.
    pub fn with_other_boot_id(&self) -> Self {
        // Like a runtime's container, it must see the namespaces that are mounted during its call.
        self.run("mount --make-shared /run");
        let file = self.directory("other-boot").join("boot_id");
        self.write(&file, "0badb007-0000-4000-8000-000000000000\n");
        self.with_network(self.network.with_mount(&file, paths::BOOT_ID))
    }

    pub fn with_path(&self, dirs: &[impl AsRef<Path>]) -> Self {
        self.with_network(self.network.with_path(dirs))
    }

    /// Puts a third party's plugin, a shell script, on `CNI_PATH`.
    pub fn with_script(&self, name: &str, body: &str) -> Self {
        self.with_path(&self.third_party_plugin(name, body))
    }

    pub fn with_network(&self, network: Network) -> Self {
        Self {
            network,
            ..self.clone()
        }
    }

    /// A runtime whose first plugin is another suite's.
    pub fn with_foreign_network(&self, network: Network) -> Self {
        Self {
            is_foreign: true,
            ..self.with_network(network)
        }
    }

    /// The runtime at CNI 1.1.0, which has GC and STATUS.
    pub fn modern(&self) -> Network {
        self.network
            .with_list(self.network.list().clone().at_version("1.1.0"))
    }

    #[track_caller]
    pub fn start(&self, name: &str) -> Started {
        self.attach(self.pod(name))
    }

    /// Starts a pod whose port 80 is published on this TCP port.
    #[track_caller]
    pub fn start_on(&self, name: &str, port: u16) -> Started {
        self.attach(self.pod(name).publish(Tcp, port, 80))
    }

    #[track_caller]
    pub fn attach(&self, pod: Pod) -> Started {
        self.try_attach(pod).unwrap()
    }

    pub fn try_attach(&self, pod: Pod) -> Result<Started, Failure> {
        if self.is_foreign {
            // The reference waits a second or two for DAD.
            pod.set_sysctl(DAD, "0");
        }
        let added = self.network.add(&pod)?;
        if self.is_foreign {
            // It does not announce an IPv6 address, so the node may still know a former holder's MAC.
            // A flush fails if an entry goes while it runs.
            let flush = self.command("ip").args(["neighbour", "flush", "all"]);
            eventually("the neighbours are flushed", || {
                flush.run().status.success()
            });
        }
        Ok(Started::serving(pod, added))
    }

    #[track_caller]
    pub fn del(&self, pod: &Pod) {
        self.network.del(pod).unwrap();
    }

    /// Starts this many pods, whose names begin with `name`.
    #[track_caller]
    pub fn start_many(&self, name: &str, count: usize) -> Vec<Started> {
        let mut pods = vec![];
        for _ in 0..count {
            pods.push(self.start(&unique(name)));
        }
        pods
    }

    /// An ADD that must fail.
    #[track_caller]
    pub fn refusal(&self, pod: &Pod) -> Failure {
        self.network.add(pod).unwrap_err()
    }

    /// Starts pods until the range is full.
    #[track_caller]
    pub fn fill(&self) -> Vec<Started> {
        let mut started = vec![];
        while started.len() <= LARGEST_RANGE {
            let pod = self.pod(&unique("filler"));
            match self.try_attach(pod.clone()) {
                Ok(pod) => started.push(pod),
                Err(failure) => {
                    assert_range_is_full(&failure);
                    self.del(&pod);
                    return started;
                }
            }
        }
        panic!("the range never fills");
    }

    /// Asserts that exactly `free` more pods fit, and that they and `others` all work.
    #[track_caller]
    pub fn assert_room_for(&self, free: usize, others: &[Started]) -> Vec<Started> {
        let pods = self.fill();
        self.assert_working(pods.iter().chain(others));
        assert_eq!(pods.len(), free, "the number of free addresses");
        pods
    }

    /// Asserts that no two pods share an address, and that each answers the node on its own.
    #[track_caller]
    pub fn assert_working<'a>(&self, pods: impl IntoIterator<Item = &'a Started>) {
        let mut seen = BTreeSet::new();
        for pod in pods {
            for address in pod.added.addresses() {
                assert!(seen.insert(address), "{address} was given out twice");
                assert_reaches(self, address, 80, pod.name());
            }
        }
    }

    pub fn kill_all(&self, pods: &[Started]) {
        at_once(pods, |pod| self.kill(pod));
    }

    /// Deletes the pods, and asserts that nothing of any pod is left.
    #[track_caller]
    pub fn assert_clean_without<'a>(&self, pods: impl IntoIterator<Item = &'a Started>) {
        at_once(pods, |pod| self.del(pod));
        self.assert_clean();
    }

    pub fn leased(&self) -> Vec<IpAddr> {
        self.leases("testnet")
    }

    /// Deletes every network's leases, and keeps the runtime's cache.
    pub fn lose_only_leases(&self) {
        self.remove_directory("/var/lib/cni/networks");
    }

    /// Deletes every network's leases, and the runtime's cache.
    pub fn lose_store(&self) {
        self.remove_directory("/var/lib/cni");
    }

    /// Deletes /run/cleat.
    pub fn lose_records(&self) {
        self.remove_directory("/run/cleat");
    }

    fn remove_directory(&self, path: &str) {
        if let Err(error) = self.enter(|| fs::remove_dir_all(path)) {
            assert_eq!(error.kind(), ErrorKind::NotFound, "{path}: {error}");
        }
    }

    /// Writes what a power cut makes of the reference's leases in [`SMALL_DUAL`](crate::configs::SMALL_DUAL).
    pub fn write_empty_leases(&self) {
        for last in 2..2 + SMALL {
            self.write(format!("{STORE}/10.1.0.{last}"), "");
            self.write(format!("{STORE}/fd00:1::{last}"), "");
        }
        assert_eq!(self.leased().len(), 2 * SMALL);
    }
}

impl Deref for Scene {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}
