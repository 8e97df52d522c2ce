//! Other vendors' plugins, which make a pod's interface and ask the host-local under test.

use serde_json::json;

use crate::configs::{ipam, stem};
use crate::lists::{self, Patch};
use crate::names::unique;
use crate::node::Node;
use crate::pod::Pod;
use crate::scene::Scene;

/// The master of the macvlans.
const LAN: &str = "uplink-lan";
/// A macvlan cannot reach its master, so the node is on their LAN by a macvlan of its own.
const GATEWAY: &str = "uplink-gateway";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// The reference's macvlan. Its pods have no link on the node.
    Macvlan,
    /// The reference's ptp.
    Ptp,
    /// A script that works as Calico does.
    Calico,
}

impl Vendor {
    pub const ALL: [Self; 3] = [Self::Macvlan, Self::Ptp, Self::Calico];

    fn plugin(self) -> &'static str {
        match self {
            Self::Macvlan => "macvlan",
            Self::Ptp => "ptp",
            Self::Calico => "calico",
        }
    }
}

impl Scene {
    /// Boots a node whose network is [`Scene::with_vendor`].
    pub fn behind(vendor: Vendor, subnets: &str, size: usize) -> Self {
        Self::new(lists::of([])).with_vendor(vendor, subnets, size)
    }

    /// The vendor's plugin, with the host-local and portmap under test, and `size` addresses in
    /// each subnet. The node reaches the pods, and is their router.
    pub fn with_vendor(&self, vendor: Vendor, subnets: &str, size: usize) -> Self {
        let name = vendor.plugin();
        let dir = self.directory(name);
        let mut plugin =
            lists::ptp(subnets).with(json!({"type": name, "ipam": ipam(subnets, size)}));
        if vendor == Vendor::Calico {
            self.script(&dir.join(name), include_str!("calico.sh"));
        } else {
            self.copy_reference_plugins(name, &[name]);
        }
        if vendor == Vendor::Macvlan {
            self.make_lan(subnets);
            plugin["master"] = LAN.into();
        }
        self.set_sysctl("net/ipv4/ip_forward", "1");
        self.set_sysctl("net/ipv6/conf/all/forwarding", "1");
        let network = self
            .network
            .with_list(lists::of([plugin, lists::portmap()]))
            .with_path(&[dir.as_path(), self.plugin_dir()]);
        self.with_foreign_network(network)
    }

    fn make_lan(&self, subnets: &str) {
        let mut batch = format!(
            "link add {LAN} up type veth peer name uplink-switch\n\
             link set uplink-switch up\n\
             link add {GATEWAY} link {LAN} up type macvlan mode bridge\n"
        );
        for subnet in subnets.split(' ') {
            let (_, length) = subnet.split_once('/').expect("a prefix length");
            batch += &format!("address add {}1/{length} dev {GATEWAY}\n", stem(subnet));
        }
        // Otherwise the master would answer for the gateway too, with a MAC that no macvlan reaches.
        self.set_sysctl("net/ipv4/conf/all/arp_ignore", "1");
        let ip = self.command("ip").args(["-batch", "-"]);
        ip.stdin(batch).run().success();
    }
}

impl Node {
    /// A pod that is ready for `net1`, as under Multus. The veth of its `eth0` has made the kernel
    /// choose a small ID for its namespace, which the next such pod inherits.
    pub fn pod_with_primary_network(&self, name: &str) -> Pod {
        let pod = self.pod(&unique(name)).with_ifname("net1");
        let link = unique("uplink");
        self.run(&format!(
            "ip link add {link} type veth peer name eth0 netns {}",
            pod.netns()
        ));
        pod
    }
}
