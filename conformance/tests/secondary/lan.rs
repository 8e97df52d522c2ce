//! A node on a LAN, and the plugins whose pods have no link on the node.

use std::ops::Deref;

use cleat_conformance::configs::{ipam, own_subnets, stem};
use cleat_conformance::lan::{MASTER, first_addresses};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::scene::{DAD, Scene};
use cleat_conformance::started::Started;
use cleat_conformance::{Host, Pod, paths, unique};
use serde_json::{Value, json};

/// How many addresses each range has, and so how many pods fit.
pub const SLOTS: usize = 3;

/// A plugin under test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Macvlan,
    Ipvlan,
    Vlan,
    Dummy,
    Tap,
    /// These three go with a macvlan.
    Sbr,
    Vrf,
    Dhcp,
}

impl Subject {
    /// Its config without an IPAM. The pods of one slot ask for the same MAC or VLAN.
    pub fn keys(self, slot: usize) -> Value {
        let mac = format!("02:00:00:00:00:0{}", slot + 1);
        match self {
            Self::Macvlan | Self::Sbr | Self::Vrf | Self::Dhcp => {
                json!({"type": "macvlan", "master": MASTER, "mac": mac})
            }
            Self::Ipvlan => json!({"type": "ipvlan", "master": MASTER}),
            Self::Vlan => json!({"type": "vlan", "master": MASTER, "vlanId": slot + 1}),
            Self::Dummy => json!({"type": "dummy"}),
            Self::Tap => json!({"type": "tap", "mac": mac}),
        }
    }

    fn list(self, slot: usize, subnets: &str) -> Value {
        let ipam = match self {
            Self::Dhcp => json!({"type": "dhcp"}),
            _ => ipam(subnets, SLOTS),
        };
        let mut plugins = vec![self.keys(slot).with(json!({"ipam": ipam}))];
        match self {
            Self::Sbr => plugins.push(json!({"type": "sbr"})),
            Self::Vrf => plugins.push(json!({"type": "vrf", "vrfname": "blue"})),
            _ => {}
        }
        lists::of(plugins)
    }

    /// The kernel's name for its links.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Macvlan | Self::Sbr | Self::Vrf | Self::Dhcp => "macvlan",
            Self::Ipvlan => "ipvlan",
            Self::Vlan => "vlan",
            Self::Dummy => "dummy",
            Self::Tap => "tun",
        }
    }

    pub fn leads_to_the_lan(self) -> bool {
        !matches!(self, Self::Dummy | Self::Tap)
    }
}

pub struct Lan {
    scene: Scene,
    pub router: Host,
    pub subnets: String,
    pub subject: Subject,
}

impl Lan {
    /// The scene's own list is that of the first slot.
    pub fn of(subject: Subject) -> Self {
        let mut subnets = own_subnets();
        if subject == Subject::Dhcp {
            // The server gets a dead pod's address back only after some seconds.
            subnets = subnets.replace("/29", "/24");
        }
        let scene = Scene::new(subject.list(0, &subnets));
        let router = scene.lan(&subnets);
        if subject == Subject::Vlan {
            route_the_vlans(&router, &subnets);
        }
        Self {
            scene,
            router,
            subnets,
            subject,
        }
    }

    pub fn slot(&self, slot: usize) -> Scene {
        self.with_list(self.subject.list(slot, &self.subnets))
    }

    /// The first slot's list, with these keys changed.
    pub fn with_keys(&self, keys: Value) -> Scene {
        let plugin = self.network.list()["plugins"][0].clone();
        self.with_list(lists::of([plugin.with(keys)]))
    }

    /// Keys that give every pod the same address in each family, the one that ends in `last`.
    pub fn fixed_addresses(&self, last: usize) -> Value {
        let mut addresses = vec![];
        for subnet in self.subnets.split(' ') {
            let (_, length) = subnet.split_once('/').unwrap();
            addresses.push(json!({"address": format!("{}{last}/{length}", stem(subnet))}));
        }
        json!({"ipam": {"type": "static", "ranges": null, "addresses": addresses}})
    }

    /// The IPv4 address that ends in `last`.
    pub fn address(&self, last: usize) -> String {
        format!("{}{last}", stem(self.subnets.split(' ').next().unwrap()))
    }

    /// A pod under a name of its own, which does not wait for duplicate address detection.
    pub fn new_pod(&self) -> Pod {
        let pod = self.pod(&unique("pod"));
        pod.set_sysctl(DAD, "0");
        if self.subject == Subject::Vrf {
            // The pod's server is in no VRF.
            pod.set_sysctl("net/ipv4/tcp_l3mdev_accept", "1");
        }
        pod
    }

    #[track_caller]
    pub fn start_in(&self, slot: usize) -> Started {
        match self.slot(slot).try_attach(self.new_pod()) {
            Ok(started) => started,
            Err(failure) => panic!("{failure}\n{}", self.cleat(["ls"]).run().stdout),
        }
    }

    pub fn start_by_the_reference_in(&self, slot: usize) -> Started {
        let pod = by_the_reference(&self.slot(slot)).attach(self.new_pod());
        self.forget_neighbours();
        pod
    }

    /// The reference does not announce every address, so the router may know a former holder's MAC.
    pub fn forget_neighbours(&self) {
        self.router.run("ip neighbour flush all");
    }

    /// Starts a pod in each slot, which takes every address.
    pub fn fill(&self) -> Vec<Started> {
        (0..SLOTS).map(|slot| self.start_in(slot)).collect()
    }

    /// Ends the pod with no DEL, and waits until its namespace is gone.
    pub fn kill(&self, pod: &Pod) {
        self.router.watch_killing(pod);
    }

    /// Asserts that no two pods share an address, and that each has its own.
    #[track_caller]
    pub fn assert_working<'a>(&self, pods: impl IntoIterator<Item = &'a Started>) {
        let mut seen = vec![];
        for pod in pods {
            for address in pod.added.addresses() {
                assert!(!seen.contains(&address), "two pods have {address}");
                seen.push(address);
                if self.subject.leads_to_the_lan() {
                    self.router.assert_reaches(address, 80, pod);
                }
            }
            if !self.subject.leads_to_the_lan() {
                assert_eq!(pod.addresses(&pod.ifname), pod.added.cidrs());
            }
        }
    }

    /// Runs `cleat` with `--json`, and asserts its exit code.
    #[track_caller]
    pub fn report(&self, command: &str, code: i32) -> Value {
        let reply = self.cleat([command, "--json"]).run();
        assert_eq!(reply.status.code(), Some(code), "{}", reply.stdout);
        reply.json()
    }
}

impl Deref for Lan {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

/// The scene with conda-forge's build of the reference. Debian's lacks dummy and tap.
pub fn by_the_reference(scene: &Scene) -> Scene {
    let network = scene.network.with_path(&[paths::peer("lib/cni")]);
    scene.with_foreign_network(network.with_tools())
}

/// Moves the router's addresses to a bridge over the slots' VLANs. Every pod has the master's MAC,
/// so the bridge floods.
fn route_the_vlans(router: &Host, subnets: &str) {
    let mut commands = vec![
        format!("address flush dev {MASTER}"),
        // A far end with no address would look like a pod in a virtual machine.
        format!("address add 192.0.2.1/32 dev {MASTER}"),
        "link add vlans up type bridge mcast_snooping 0".to_owned(),
    ];
    for id in 1..=SLOTS {
        let name = format!("vlan{id}");
        commands.push(format!("link add {name} link {MASTER} type vlan id {id}"));
        commands.push(format!("link set {name} master vlans"));
        commands.push(format!("link set {name} type bridge_slave learning off"));
        commands.push(format!("link set {name} up"));
    }
    for address in first_addresses(subnets) {
        let flag = if address.contains(':') { "nodad" } else { "" };
        commands.push(format!("address add {address} dev vlans {flag}"));
    }
    let batch = router.command("ip").args(["-batch", "-"]);
    batch.stdin(commands.join("\n")).run().success();
}
