//! A node on a LAN whose router may run a DHCP server.

use std::net::IpAddr;
use std::ops::Deref;

use cleat_conformance::configs::own_subnets;
use cleat_conformance::dhcp::Keepers;
use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Call, Host, Network, Node, Pod, Running, at_once, eventually};
use serde_json::{Value, json};

/// dnsmasq takes no shorter time.
pub const RENEW_SOON: &str = "--dhcp-option=option:T1,3";
pub const BRIDGE: &str = "br0";

/// The interface plugin in front of dhcp.
#[derive(Clone, Copy, Debug)]
pub enum Front {
    /// Cleat's two, which run dhcp in their own process.
    Bridge,
    Macvlan,
    /// The reference's, which runs dhcp as a program.
    ForeignMacvlan,
}

impl Front {
    pub const ALL: [Front; 3] = [Front::Bridge, Front::Macvlan, Front::ForeignMacvlan];
}

pub struct Lan {
    pub keepers: Keepers,
    pub node: Node,
    pub router: Host,
    pub network: Network,
    /// The first three numbers of the LAN's addresses. No other test has them.
    stem: String,
}

impl Lan {
    pub fn new(front: Front) -> Lan {
        let node = Node::boot();
        let subnets = own_subnets();
        let (stem, _) = subnets.split_once(".0/").unwrap();
        let router = node.lan(&format!("{stem}.0/24"));
        let mut path = vec![node.plugin_dir().to_owned()];
        let plugin = match front {
            Front::Bridge => {
                node.run(&format!("ip link add {BRIDGE} up type bridge"));
                node.run(&format!("ip link set {MASTER} master {BRIDGE}"));
                json!({"type": "bridge", "bridge": BRIDGE})
            }
            Front::Macvlan => json!({"type": "macvlan", "master": MASTER}),
            Front::ForeignMacvlan => {
                path.insert(0, node.copy_reference_plugins("theirs", &["macvlan"]));
                json!({"type": "macvlan", "master": MASTER})
            }
        };
        let list = lists::of([plugin.with(json!({"ipam": {"type": "dhcp"}}))]);
        Lan {
            keepers: node.keepers(),
            network: node.network(list).with_path(&path),
            node,
            router,
            stem: stem.into(),
        }
    }

    /// The LAN's address that ends in `host`. The router has 1.
    pub fn address(&self, host: u8) -> String {
        format!("{}.{host}", self.stem)
    }

    pub fn dnsmasq(&self, options: &[&str]) -> Running {
        self.router
            .start_dhcp(&self.address(100), &self.address(150), options)
    }

    /// The network with these keys under `ipam`.
    pub fn with_keys(&self, keys: Value) -> Network {
        let mut list = self.network.list().clone();
        let ipam = &mut list["plugins"][0]["ipam"];
        *ipam = ipam.take().with(keys);
        self.network.with_list(list)
    }

    pub fn at_version(&self, version: &str) -> Network {
        let list = self.network.list().clone();
        self.network.with_list(list.at_version(version))
    }

    /// A call to dhcp alone, with the network's config.
    pub fn dhcp(&self, verb: &str, keys: Value) -> Call {
        let config = lists::single(self.network.list()["plugins"][0].clone());
        self.plugin("dhcp").request(verb, &config.with(keys))
    }

    /// Starts a keeper as an admin does, and waits until it serves.
    pub fn daemon(&self, flags: &[&str]) -> Running {
        let pid_file = "/run/dhcp.pid";
        let daemon = self.plugin("dhcp").args(["daemon", "-pidfile", pid_file]);
        let daemon = daemon.args(flags).spawn();
        let pid = daemon.pid().to_string();
        eventually("the keeper has written its ID", || {
            std::fs::read_to_string(pid_file).is_ok_and(|written| written == pid)
        });
        daemon
    }

    /// Starts a pod, and waits until its address has a lifetime.
    #[track_caller]
    pub fn start(&self, name: &str) -> (Pod, IpAddr) {
        let pod = self.kubernetes_pod(name);
        let address = self.network.start(&pod).v4();
        eventually("the address has a lifetime", || lifetime(&pod) != FOREVER);
        (pod, address)
    }

    #[track_caller]
    pub fn assert_works(&self, pod: &Pod) {
        pod.assert_reaches(self.address(1), 80, &self.router);
    }

    /// The kinds of the doctor's findings about leases.
    pub fn findings(&self) -> Vec<String> {
        let report = self.cleat(["doctor", "--json"]).run().json();
        assert_eq!(report["unseen"], json!([]));
        let findings = report["findings"].as_array().unwrap().iter();
        let kinds = findings.map(|finding| finding["check"].as_str().unwrap().to_owned());
        kinds
            .filter(|kind| kind.contains("dhcp") || kind.contains("lease"))
            .collect()
    }

    pub fn await_acks(&self, more: usize) {
        let wanted = self.router.dhcp_count("DHCPACK") + more;
        eventually("dnsmasq has renewed the lease", || {
            self.router.dhcp_count("DHCPACK") >= wanted
        });
    }

    /// Waits until dnsmasq has all its addresses back, and the keeper has ended.
    #[track_caller]
    pub fn assert_all_released(&self) {
        eventually("dnsmasq has no lease", || {
            self.router.dhcp_leases().is_empty()
        });
        eventually("the keeper has ended", || {
            self.keepers.started_by_calls().is_empty()
        });
        self.assert_clean();
    }
}

impl Drop for Lan {
    /// Cases run side by side, so a failed one says what its node has seen.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.cleat(["log"]).run().stdout;
            let leases = self.router.dhcp_lease_file();
            println!("{}\n{log}dnsmasq's leases:\n{leases}", self.network.list());
        }
    }
}

impl Deref for Lan {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

pub const FOREVER: Option<u64> = Some(u32::MAX as u64);

/// The seconds that the IPv4 address of the pod's interface has left, if it has one.
pub fn lifetime(pod: &Pod) -> Option<u64> {
    let links = pod.list(&format!("ip -j -4 address show dev {}", pod.ifname));
    links.first()?["addr_info"][0]["valid_life_time"].as_u64()
}

/// Runs a case behind each interface plugin, side by side.
pub fn behind_each(case: fn(&Lan)) {
    at_once(Front::ALL, |front| case(&Lan::new(front)));
}
