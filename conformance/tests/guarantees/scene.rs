//! A node with one network, and the moves that these tests make on it.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Added, Failure, Host, Network, Node, Pod, eventually};
use serde_json::{Value, json};

use crate::parallel::at_once;

/// Small ranges: each has five addresses for pods.
pub const SMALL_V4: &str = "10.1.0.0/29";
pub const SMALL_V6: &str = "fd00:1::/125";
pub const SMALL_DUAL: &str = "10.1.0.0/29 fd00:1::/125";
pub const SMALL: usize = 5;

/// Roomy subnets, for tests that are not about a full range.
pub const WIDE: &str = lists::DUAL;
pub const OTHER: &str = "10.2.0.0/24 fd00:2::/64";

pub const DAD: &str = "net/ipv6/conf/default/accept_dad";
pub const STORE: &str = "/var/lib/cni/networks/testnet";
pub const SETTINGS: &str = "/etc/cni/cleat.json";
pub const NODE: [&str; 2] = [Node::V4, Node::V6];

/// host-local with `size` addresses in each subnet, from the one that ends in 2.
pub fn ipam(subnets: &str, size: usize) -> Value {
    let ranges = subnets.split(' ').map(|subnet| {
        let prefix = subnet
            .split('/')
            .next()
            .unwrap_or_default()
            .trim_end_matches('0');
        json!([{"subnet": subnet, "rangeEnd": format!("{prefix}{}", size + 1)}])
    });
    json!({"type": "host-local", "ranges": ranges.collect::<Value>()})
}

/// bridge and portmap, with `size` addresses in each subnet.
pub fn sized(subnets: &str, size: usize) -> Value {
    bridged_with(subnets, json!({"ipam": ipam(subnets, size)}))
}

/// bridge, with these keys changed, and portmap.
pub fn bridged_with(subnets: &str, keys: Value) -> Value {
    lists::of([lists::bridge(subnets).with(keys), lists::portmap()])
}

#[derive(Clone)]
pub struct Scene {
    node: Arc<Node>,
    pub network: Network,
}

impl Scene {
    /// Boots a node and moves the thread into it.
    pub fn new(list: Value) -> Self {
        Self::on(Node::boot(), list)
    }

    /// The node has its tools, since the reference cannot run without them. DAD is off, so that a
    /// wait for it fails the tests of B7 alone, and not every test that uses IPv6.
    pub fn on(node: Node, list: Value) -> Self {
        node.set_sysctl(DAD, "0");
        Self {
            network: node.network(list).with_tools(),
            node: Arc::new(node),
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
        self.with_network(self.network.with_reference())
    }

    pub fn with_path(&self, dirs: &[impl AsRef<Path>]) -> Self {
        self.with_network(self.network.with_path(dirs))
    }

    /// Puts a third party's plugin, a shell script, on `CNI_PATH`.
    pub fn with_script(&self, name: &str, body: &str) -> Self {
        let dir = self.directory("third-party");
        self.script(&dir.join(name), body);
        self.with_path(&[self.plugin_dir(), &dir])
    }

    fn with_network(&self, network: Network) -> Self {
        Self {
            node: self.node.clone(),
            network,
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
        self.network
            .add(&pod)
            .map(|added| Started::serving(pod, added))
    }

    #[track_caller]
    pub fn del(&self, pod: &Pod) {
        self.network.del(pod).unwrap();
    }

    /// Starts pods until the range is full.
    #[track_caller]
    pub fn fill(&self) -> Vec<Started> {
        let mut started = vec![];
        while started.len() <= 16 {
            let pod = self.pod(&unique("filler"));
            match self.try_attach(pod.clone()) {
                Ok(pod) => started.push(pod),
                Err(failure) => {
                    assert!(
                        failure.message.contains("no IP addresses available"),
                        "{failure}"
                    );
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
                assert_reaches(self, &address.to_string(), 80, pod.name());
            }
        }
    }

    /// Ends a pod with no DEL, and waits until the kernel has destroyed its namespace.
    pub fn kill(&self, pod: &Pod) {
        self.await_death(pod, || pod.vanish());
    }

    pub fn kill_all(&self, pods: &[Started]) {
        at_once(pods, |pod| self.kill(pod));
    }

    /// The pod may have no link of its own, so one is added just to show when the namespace goes.
    pub fn await_death(&self, pod: &Pod, cause: impl FnOnce()) {
        let link = unique("uplink");
        self.run(&format!(
            "ip link add {link} type veth peer name {link} netns {}",
            pod.netns()
        ));
        cause();
        self.await_removal(&link);
    }

    pub fn await_removal(&self, link: &str) {
        let path = Path::new("/sys/class/net").join(link);
        self.enter(|| eventually("the namespace is destroyed", || !path.exists()));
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
}

impl Deref for Scene {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// A pod whose ADD has passed. It answers on TCP port 80.
#[derive(Clone)]
pub struct Started {
    pub pod: Pod,
    pub added: Added,
}

impl Started {
    pub fn serving(pod: Pod, added: Added) -> Self {
        pod.stop_serving();
        pod.serve(Tcp, 80);
        Self { pod, added }
    }

    pub fn lease_files(&self) -> Vec<PathBuf> {
        self.added
            .addresses()
            .iter()
            .map(|address| Path::new(STORE).join(address.to_string()))
            .collect()
    }

    /// Takes the addresses off eth0, as a runtime does that hands them to a virtual machine.
    pub fn become_a_vm(&self) {
        self.run("ip address flush dev eth0");
    }
}

impl Deref for Started {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.pod
    }
}

impl std::fmt::Debug for Started {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} at {:?}", self.container_id, self.added.cidrs())
    }
}

#[track_caller]
pub fn assert_reaches(from: &Host, address: &str, port: u16, server: &str) {
    let answer = from
        .ask(Tcp, address, port)
        .map(|answer| answer.server)
        .map_err(|error| error.to_string());
    assert_eq!(
        answer.as_deref(),
        Ok(server),
        "from {} to {address} port {port}",
        from.name()
    );
}

/// Asserts who answers on a TCP port of the node's uplink, in both families.
#[track_caller]
pub fn assert_published(from: &Host, port: u16, server: &str) {
    for address in NODE {
        assert_reaches(from, address, port, server);
    }
}

/// The keys of a GC that keeps these pods.
pub fn keeping<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Value {
    let valid = pods
        .into_iter()
        .map(|pod| json!({"containerID": pod.container_id, "ifname": pod.ifname}));
    json!({"cni.dev/valid-attachments": valid.collect::<Value>()})
}

/// What a power cut makes of the reference's leases in a small range.
pub fn write_empty_leases(node: &Node) {
    for last in 2..2 + SMALL {
        node.write(format!("{STORE}/10.1.0.{last}"), "");
        node.write(format!("{STORE}/fd00:1::{last}"), "");
    }
}

pub fn file_names(dir: &Path) -> BTreeSet<String> {
    fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

pub fn unique(stem: &str) -> String {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    format!("{stem}{}", SERIAL.fetch_add(1, Ordering::Relaxed))
}
