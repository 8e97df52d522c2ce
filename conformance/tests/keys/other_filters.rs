//! bandwidth, beside the qdiscs and filters of another program.

use std::io::{self, Write};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::time::{Duration, Instant};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Host, PATIENCE, at_once, ip};
use serde_json::{Value, json};

/// In bytes a second, and in bytes.
const RATE: usize = 1_000_000;
const BURST: usize = 20_000;

/// A node with one pod, on which bandwidth has not run yet.
struct Rig {
    scene: Scene,
    pod: Started,
}

impl Rig {
    fn new() -> Rig {
        let scene = Scene::new(lists::of([lists::bridge(V4)]));
        scene.serve(Tcp, 80);
        scene.run("ip link add uplink-tap up type veth peer name uplink-sink");
        scene.run("ip link set uplink-sink up");
        let pod = scene.start("pod");
        let bandwidth = json!({
            "type": "bandwidth", "ingressRate": RATE * 8, "ingressBurst": BURST * 8,
            "egressRate": RATE * 8, "egressBurst": BURST * 8,
        });
        let scene = scene.with_list(lists::of([lists::bridge(V4), bandwidth]));
        Rig { scene, pod }
    }

    fn bandwidth(&self, verb: &str) {
        self.bandwidth_of(&self.scene, verb);
    }

    fn bandwidth_of(&self, scene: &Scene, verb: &str) {
        let call = scene
            .network
            .step(verb, 1, &self.pod, Some(&self.pod.added));
        call.unwrap().run().success();
    }

    fn tc(&self, arguments: &str) -> String {
        let arguments = arguments.replace("HOST", self.pod.added.host_link());
        self.scene.run(&format!("tc {arguments}"))
    }

    /// Adds a filter that copies every packet, and so ends its way through the filters.
    fn mirror(&self, hook: &str) {
        // The kernel would list two u32 filters of one priority under both hooks.
        let priority = if hook == "ingress" { 1 } else { 2 };
        self.tc(&format!(
            "filter add dev HOST {hook} pref {priority} protocol all u32 match u32 0 0 \
             action mirred egress mirror dev uplink-tap"
        ));
    }

    fn mirrored_bytes(&self) -> usize {
        let tap = self.scene.list("ip -j -s link show uplink-tap");
        tap[0]["stats64"]["tx"]["bytes"].as_u64().unwrap() as usize
    }

    /// The qdiscs and filters at both ends of the veth, and the node's ifb links.
    fn state(&self) -> Vec<String> {
        vec![
            self.tc("qdisc show dev HOST"),
            self.tc("filter show dev HOST ingress"),
            self.tc("filter show dev HOST egress"),
            self.pod.run("tc qdisc show dev eth0"),
            self.scene.links_of_kind("ifb").join(" "),
        ]
    }

    #[track_caller]
    fn assert_limited(&self) {
        assert_is_slowed(&self.scene, self.pod.added.v4());
        assert_is_slowed(&self.pod, ip("10.1.0.1"));
        self.bandwidth("CHECK");
    }
}

/// Sends a quarter of a second's worth beyond the burst. Load can only slow it further.
#[track_caller]
fn assert_is_slowed(sender: &Host, address: IpAddr) {
    let mut socket = sender.socket(Tcp, address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let target = SocketAddr::new(address, 80);
    socket.connect_timeout(&target.into(), PATIENCE).unwrap();
    let start = Instant::now();
    socket.write_all(&vec![0; BURST + RATE / 4]).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    // The server resets the connection once it has read the last byte.
    if let Err(error) = io::copy(&mut socket, &mut io::sink()) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    let elapsed = start.elapsed();
    assert!(
        elapsed > Duration::from_millis(240),
        "{}: {elapsed:?}",
        sender.name()
    );
}

#[test]
fn an_agent_that_came_first_keeps_its_qdisc_and_sees_the_limited_traffic() {
    let agents: [(&str, &[&str]); 3] = [
        ("clsact", &[]),
        ("clsact", &["ingress", "egress"]),
        ("ingress", &["ingress"]),
    ];
    at_once(agents, |(qdisc, hooks)| {
        let rig = Rig::new();
        rig.tc(&format!("qdisc add dev HOST {qdisc}"));
        for hook in hooks {
            rig.mirror(hook);
        }
        let before = rig.state();
        rig.bandwidth("ADD");
        rig.bandwidth("ADD");
        rig.assert_limited();
        assert!(rig.mirrored_bytes() >= hooks.len() * RATE / 4);
        rig.bandwidth("DEL");
        assert_eq!(rig.state(), before);
    });
}

#[test]
fn an_agent_that_comes_later_sees_the_limited_traffic_and_outlasts_del() {
    let rig = Rig::new();
    rig.bandwidth("ADD");
    rig.tc("qdisc replace dev HOST clsact");
    rig.mirror("ingress");
    rig.mirror("egress");
    rig.assert_limited();
    assert!(rig.mirrored_bytes() >= RATE / 2);

    rig.bandwidth("DEL");
    for hook in ["ingress", "egress"] {
        let filters = rig.tc(&format!("filter show dev HOST {hook}"));
        assert_eq!(filters.matches("mirred").count(), 1, "{filters}");
        assert!(filters.contains("uplink-tap"), "{filters}");
    }
    rig.pod.assert_reaches("10.1.0.1", 80, &rig.scene);
}

#[test]
fn root_qdiscs_that_were_there_first_stay() {
    let rig = Rig::new();
    rig.tc("qdisc add dev HOST root handle 1: pfifo");
    rig.pod.run("tc qdisc add dev eth0 root pfifo");
    let before = rig.state();
    rig.bandwidth("ADD");
    rig.bandwidth("ADD");
    rig.assert_limited();
    rig.bandwidth("DEL");
    assert_eq!(rig.state(), before);

    // The next pod to want the address reclaims both ifb links.
    rig.bandwidth("ADD");
    rig.scene.kill(&rig.pod);
    let heir = rig
        .scene
        .pod("heir")
        .with_args("IgnoreUnknown=1;IP=10.1.0.2");
    let heir = rig.scene.attach(heir);
    rig.scene.assert_clean_without([&heir]);
}

#[test]
fn a_root_qdisc_beside_an_ingress_qdisc_is_refused_and_both_stay() {
    let rig = Rig::new();
    rig.tc("qdisc add dev HOST root handle 1: pfifo");
    rig.tc("qdisc add dev HOST ingress");
    let before = rig.state();
    let result: &Value = &rig.pod.added;
    let add = rig.scene.network.step("ADD", 1, &rig.pod, Some(result));
    let failure = add.unwrap().run().outcome().unwrap_err();
    failure.assert_is(100, "clsact");
    assert_eq!(rig.state(), before);
}

#[test]
fn a_pod_cannot_lift_its_own_limit() {
    let rig = Rig::new();
    rig.bandwidth("ADD");
    rig.pod.run("tc qdisc delete dev eth0 root");
    rig.assert_limited();
}

#[test]
fn del_leaves_nothing_of_this_builds_limits_the_last_releases_or_the_references() {
    let makers = [Scene::clone, Scene::with_released, Scene::with_reference];
    at_once(makers, |maker| {
        let rig = Rig::new();
        let before = rig.state();
        rig.bandwidth_of(&maker(&rig.scene), "ADD");
        rig.bandwidth("CHECK");
        rig.bandwidth("DEL");
        assert_eq!(rig.state(), before);
    });
}

#[test]
fn del_spares_an_agents_filter_that_shares_a_priority_with_the_references() {
    let rig = Rig::new();
    rig.bandwidth_of(&rig.scene.with_reference(), "ADD");
    rig.mirror("ingress");
    rig.bandwidth("DEL");
    let filters = rig.tc("filter show dev HOST ingress");
    assert_eq!(filters.matches("mirred").count(), 1, "{filters}");
    assert!(filters.contains("uplink-tap"), "{filters}");
}
