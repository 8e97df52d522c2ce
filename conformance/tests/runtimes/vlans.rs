//! The bridge's VLAN keys. They run on Debian's kernel, since not every kernel filters VLANs.

use std::time::Duration;

use cleat_conformance::Protocol::Udp;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Added, Network, Node, Pod};
use serde_json::{Value, json};

use cleat_conformance::vm::virtualised;

/// One boot serves all of them.
#[test]
fn vlans_separate_and_carry_real_traffic() {
    virtualised(|| {
        pods_reach_only_their_own_vlan();
        trunk_carries_only_the_listed_vlans();
        default_vlan_stays_only_when_preserved();
        gateway_answers_on_its_vlan();
    });
}

/// A pod on the bridge `cni0` with these keys and a fixed address, serving on UDP port 7.
struct Member {
    pod: Pod,
    network: Network,
    added: Added,
}

impl Member {
    fn join(node: &Node, name: &str, address: &str, keys: Value) -> Self {
        let ipam = json!({"type": "static", "addresses": [{"address": format!("{address}/24")}]});
        let network = node.network(lists::of([
            json!({"type": "bridge", "ipam": ipam}).with(keys)
        ]));
        let pod = node.pod(name);
        let added = network.add(&pod).unwrap();
        pod.serve(Udp, 7);
        Self {
            pod,
            network,
            added,
        }
    }

    /// The VLANs of its bridge port. The one for untagged frames is marked `pvid`.
    fn vlans(&self, node: &Node) -> Vec<String> {
        let table = node.run(&format!(
            "bridge -json vlan show dev {}",
            self.added.host_link()
        ));
        let table: Value = serde_json::from_str(&table).unwrap();
        let mut vlans = Vec::new();
        for entry in table[0]["vlans"].as_array().unwrap() {
            let mut vlan = entry["vlan"].to_string();
            if let Some(flags) = entry["flags"].as_array()
                && flags.contains(&"PVID".into())
            {
                vlan += " pvid";
            }
            vlans.push(vlan);
        }
        vlans
    }

    #[track_caller]
    fn assert_reaches(&self, other: &Self) {
        assert_eq!(
            self.pod.ask(Udp, other.added.v4(), 7).unwrap().server,
            other.pod.name()
        );
    }

    /// The wait is long, because emulation is slow and a late answer would pass for none.
    #[track_caller]
    fn assert_cut_off_from(&self, other: &Self) {
        let answer = self
            .pod
            .ask_within(Udp, other.added.v4(), 7, Duration::from_secs(1));
        assert!(answer.is_err(), "{answer:?}");
    }

    #[track_caller]
    fn check_and_leave(self) {
        self.network.check(&self.pod).unwrap();
        self.network.del(&self.pod).unwrap();
    }
}

fn pods_reach_only_their_own_vlan() {
    let node = Node::another("access");
    let red = Member::join(&node, "red", "10.5.0.2", json!({"vlan": 10}));
    let also_red = Member::join(&node, "also-red", "10.5.0.3", json!({"vlan": 10}));
    let blue = Member::join(&node, "blue", "10.5.0.4", json!({"vlan": 20}));

    red.assert_reaches(&also_red);
    red.assert_cut_off_from(&blue);
    for member in [red, also_red, blue] {
        member.check_and_leave();
    }
    node.assert_clean();
}

fn trunk_carries_only_the_listed_vlans() {
    let node = Node::another("trunk");
    let listed = json!({"vlanTrunk": [{"id": 10}, {"minID": 20, "maxID": 22}]});
    let trunk = Member::join(&node, "trunk", "10.5.1.2", listed);
    assert_eq!(trunk.vlans(&node), ["1 pvid", "10", "20", "21", "22"]);

    let [single, in_range, unlisted] = [10, 21, 30].map(|id| {
        trunk.pod.run(&format!(
            "ip link add link eth0 name eth0.{id} up type vlan id {id}"
        ));
        trunk
            .pod
            .run(&format!("ip address add 10.5.{id}.2/24 dev eth0.{id}"));
        Member::join(
            &node,
            &format!("vlan-{id}"),
            &format!("10.5.{id}.3"),
            json!({"vlan": id}),
        )
    });
    trunk.assert_reaches(&single);
    trunk.assert_reaches(&in_range);
    trunk.assert_cut_off_from(&unlisted);
    trunk.check_and_leave();
}

fn default_vlan_stays_only_when_preserved() {
    let node = Node::another("default");
    let kept = Member::join(
        &node,
        "kept",
        "10.5.0.2",
        json!({"vlan": 10, "preserveDefaultVlan": true}),
    );
    let strict = Member::join(&node, "strict", "10.5.0.3", json!({"vlan": 10}));
    let plain = Member::join(&node, "plain", "10.5.0.4", json!({}));
    assert_eq!(kept.vlans(&node), ["1", "10 pvid"]);
    assert_eq!(strict.vlans(&node), ["10 pvid"]);
    kept.assert_reaches(&strict);

    // Replies go to VLAN 10 and are lost, but a pod that heard the ARP request remembers who asked.
    for (member, hears_vlan_1) in [(kept, true), (strict, false)] {
        plain.assert_cut_off_from(&member);
        let neighbour = member.pod.run("ip neighbour show 10.5.0.4");
        assert_eq!(neighbour.contains("lladdr"), hears_vlan_1);
    }
}

fn gateway_answers_on_its_vlan() {
    let node = Node::another("gateway");
    let keys = json!({"vlan": 10, "ipMasq": false});
    let network = node.network(lists::of([lists::bridge("10.5.0.0/24").with(keys)]));
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    node.serve(Udp, 7);

    assert!(node.addresses("cni0.10").contains(&"10.5.0.1/24".into()));
    assert_eq!(pod.ask(Udp, "10.5.0.1", 7).unwrap().server, "gateway");
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    assert!(node.leases("testnet").is_empty());
}
