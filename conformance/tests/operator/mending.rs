//! The doctor compares each running pod with the node, and `--fix` mends it under the pod.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, own_subnets, routed, sized, stem};
use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::DAD;
use cleat_conformance::started::Started;
use cleat_conformance::{Backend, Host, Network, Pod, at_once, paths, unique};
use serde_json::{Value, json};

use crate::scene::Scene;

const PORT: u16 = 8080;

/// A node with a pod that has a host port, and a neighbour.
pub struct Ward {
    pub scene: Scene,
    outside: Host,
    pub pod: Started,
    neighbour: Started,
}

impl Ward {
    fn bridged() -> Ward {
        Ward::of(sized(&own_subnets(), SMALL), Network::clone)
    }

    fn of(list: Value, runtime: fn(&Network) -> Network) -> Ward {
        Ward::on(Scene::of(list), runtime)
    }

    pub fn on(scene: Scene, runtime: fn(&Network) -> Network) -> Ward {
        let outside = serving_outside(&scene);
        scene.set_sysctl(DAD, "0");
        let network = runtime(&scene.network);
        let start = |pod: Pod| {
            pod.set_sysctl(DAD, "0");
            let added = network.add(&pod).unwrap();
            Started::serving(pod, added)
        };
        let pod = scene.kubernetes_pod("web").with_id(&unique("web"));
        let pod = start(pod.publish(Tcp, PORT, 80));
        let neighbour = start(scene.pod(&unique("neighbour")));
        Ward {
            scene: Scene { network, ..scene },
            outside,
            pod,
            neighbour,
        }
    }

    #[track_caller]
    pub fn assert_working(&self) {
        assert_published(&self.outside, PORT, "web");
        self.scene.assert_reaches("127.0.0.1", PORT, &self.pod);
        self.pod.assert_gets_out();
        for address in self.pod.added.addresses() {
            self.neighbour.assert_reaches(address, 80, &self.pod);
        }
    }

    /// After `damage`, the doctor has a finding of this kind, and `--fix` gives the pod all back.
    #[track_caller]
    pub fn assert_mends(&self, check: &str, damage: impl FnOnce()) {
        damage();
        self.scene.finding(check, &["default/web"]);
        self.scene.assert_fixes();
        self.assert_working();
        let network = self.scene.network.with_path(&[self.scene.plugin_dir()]);
        network.check(&self.pod).unwrap();
    }

    #[track_caller]
    pub fn assert_mends_on_node(&self, check: &str, line: &str) {
        println!("{line}");
        let line = line.replace("LINK", self.pod.added.host_link());
        self.assert_mends(check, || _ = self.scene.run(&line));
    }

    #[track_caller]
    pub fn assert_mends_in_pod(&self, check: &str, line: &str) {
        println!("{line}");
        self.assert_mends(check, || _ = self.pod.run(line));
    }

    pub fn assert_mends_what_any_pod_can_lose(&self) {
        self.assert_mends_on_node("host-link", "ip link set LINK down");
        for family in ["-4", "-6"] {
            self.assert_mends_in_pod("pod-route", &format!("ip {family} route del default"));
            let flush = format!("ip {family} address flush dev eth0 scope global");
            self.assert_mends_in_pod("pod-address", &flush);
        }
        self.assert_mends_in_pod("pod-link", "ip link set eth0 down");
    }

    pub fn assert_mends_a_bridge(&self) {
        self.assert_mends_on_node("host-link", "ip link set LINK nomaster");
        self.assert_mends_on_node("lost-gateway", "ip address flush dev cni0 scope global");
        for subnet in self.subnets() {
            self.assert_mends_on_node("lost-route", &format!("ip route del {subnet}"));
        }
        self.assert_mends_on_node("lost-bridge", "ip link del cni0");
    }

    fn subnets(&self) -> Vec<String> {
        let ranges = &self.scene.network.list()["plugins"][0]["ipam"]["ranges"];
        let sets = ranges.as_array().unwrap().iter();
        sets.map(|set| set[0]["subnet"].as_str().unwrap().into())
            .collect()
    }

    pub fn assert_clean_after_dels(&self) {
        let network = self.scene.network.with_path(&[self.scene.plugin_dir()]);
        network.del(&self.pod).unwrap();
        network.del(&self.neighbour).unwrap();
        self.scene.assert_clean();
    }
}

#[test]
fn a_bridged_pod_is_mended() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::of(sized(&own_subnets(), SMALL));
        scene.use_backend(backend);
        let ward = Ward::on(scene, Network::clone);
        ward.scene.assert_healthy();
        ward.assert_mends_a_bridge();
        let setting = "net.ipv4.conf.cni0.route_localnet=0";
        ward.assert_mends_on_node("loopback-ports", &format!("sysctl {setting}"));
        if backend == Backend::Nftables {
            ward.assert_mends_what_any_pod_can_lose();
        }
        ward.assert_clean_after_dels();
    });
}

#[test]
fn a_routed_pod_is_mended() {
    let ward = Ward::of(routed(&own_subnets(), SMALL), Network::clone);
    ward.scene.assert_healthy();
    ward.assert_mends_what_any_pod_can_lose();
    ward.assert_mends_on_node("lost-gateway", "ip address flush dev LINK scope global");
    for address in ward.pod.added.addresses() {
        ward.assert_mends_on_node("lost-route", &format!("ip route del {address}"));
    }
    ward.assert_clean_after_dels();
}

#[test]
fn a_pod_of_the_references_is_mended_from_the_runtimes_cache() {
    let reference = |network: &Network| network.with_reference().with_cache_on_disk();
    let ward = Ward::of(sized(&own_subnets(), SMALL), reference);
    ward.scene.assert_healthy();
    ward.assert_mends_on_node("lost-rules", "nft flush ruleset");
    ward.assert_mends_on_node("host-link", "ip link set LINK nomaster");
    ward.assert_mends_in_pod("pod-address", "ip address flush dev eth0 scope global");
    ward.assert_clean_after_dels();
}

#[test]
fn the_references_port_is_not_restored_over_a_new_pods() {
    let reference = |network: &Network| network.with_reference().with_cache_on_disk();
    let ward = Ward::of(sized(&own_subnets(), SMALL), reference);
    let scene = &ward.scene;
    scene.run("nft flush ruleset");
    let newcomer = scene.pod("newcomer").publish(Tcp, PORT, 80);
    scene
        .network
        .with_path(&[scene.plugin_dir()])
        .start(&newcomer);
    let reply = scene.cli("doctor --fix");
    assert!(
        reply.stdout.contains("has gone to container newcomer"),
        "{}",
        reply.stdout
    );
    assert_published(&ward.outside, PORT, "newcomer");
}

#[test]
fn a_pod_of_the_last_release_is_mended() {
    let scene = Scene::of(sized(&own_subnets(), SMALL));
    let released = scene.directory("released");
    let install = scene.command(paths::released());
    install.arg("install").arg(&released).run().success();
    let network = scene.network.with_path(&[released]);
    let ward = Ward::on(Scene { network, ..scene }, Network::clone);
    ward.scene.assert_healthy();
    ward.assert_mends_on_node("host-link", "ip link set LINK nomaster");
    ward.assert_mends_on_node("lost-gateway", "ip address flush dev cni0 scope global");
}

#[test]
fn the_add_that_makes_the_bridge_again_takes_back_the_pods_of_its_subnet() {
    let ward = Ward::bridged();
    let scene = &ward.scene;
    scene.run("ip link del cni0");
    let next = scene.start("next");
    ward.assert_working();
    scene.assert_healthy();
    scene.network.check(&ward.pod).unwrap();

    // That is also how an operator gets rid of an old subnet.
    scene.network.del(&next).unwrap();
    scene.run("ip link del cni0");
    let subnets = own_subnets();
    let network = scene.network.with_list(sized(&subnets, SMALL));
    network.add(&next).unwrap();
    assert!(scene.addresses("cni0")[0].starts_with(stem(&subnets)));
    assert_eq!(scene.addresses("cni0").len(), 2);
}

#[test]
fn a_lost_limit_and_an_isolated_port_come_back() {
    let bandwidth =
        json!({"type": "bandwidth", "ingressRate": 80_000_000, "ingressBurst": 800_000});
    let bridge = lists::bridge(&own_subnets()).with(json!({"portIsolation": true}));
    let scene = Scene::of(lists::of([bridge, bandwidth]));
    let pod = scene.kubernetes_pod("web");
    let added = scene.network.start(&pod);
    let link = added.host_link();
    scene.run(&format!("tc qdisc del dev {link} root"));
    scene.assert_finds("lost-limit", &["default/web"]);
    scene.run(&format!("ip link set {link} nomaster"));
    scene.assert_fixes();
    assert!(
        scene
            .run(&format!("tc qdisc show dev {link}"))
            .contains("tbf")
    );
    assert_eq!(
        scene.link(link)["linkinfo"]["info_slave_data"]["isolated"],
        true
    );
}

#[test]
fn what_a_pod_or_its_runtime_has_changed_on_purpose_is_left_alone() {
    let flush = "ip address flush dev eth0";
    let changes: [&[&str]; 6] = [
        // As Kata does, and as KubeVirt does.
        &["ip tuntap add tap0_kata mode tap", flush],
        &[
            "ip link add k6t type bridge",
            "ip link set eth0 down name eth0-nic master k6t",
        ],
        // As a VPN does.
        &[
            "ip tuntap add tun0 mode tun",
            "ip link set tun0 up",
            "ip route replace default dev tun0",
        ],
        &["sysctl net.ipv6.conf.eth0.disable_ipv6=1"],
        &["ip link set eth0 address 02:00:00:00:00:01"],
        &["ip link set eth0 mtu 1400"],
    ];
    let scene = Scene::of(lists::bridged(lists::DUAL));
    for (number, lines) in changes.iter().enumerate() {
        let pod = scene.start(&format!("pod{number}"));
        for line in *lines {
            pod.run(line);
        }
    }
    // As gVisor does.
    let sandbox = scene.start("sandbox");
    let _socket = sandbox.read_all_frames("eth0");
    sandbox.run(flush);

    scene.assert_healthy();
    assert!(!scene.cli("doctor --fix").success().stdout.contains("FIXED"));
}

#[test]
fn what_only_the_operator_can_cure_is_named() {
    let ward = Ward::bridged();
    let scene = &ward.scene;
    let link = ward.pod.added.host_link();
    scene.run(&format!("bridge link set dev {link} state 0"));
    let finding = scene.assert_finds("port-blocked", &["default/web", link]);
    scene.assert_mended_by_hand(&finding, "bridge link set");
    ward.assert_working();

    scene.run(&format!("ip link del {link}"));
    scene.assert_finds("pod-link", &["default/web", "recreate the pod"]);
}

#[test]
fn a_bridge_that_led_to_a_router_is_the_admins_to_make_again() {
    let ipam = lists::host_local(lists::V4).with(json!({"routes": [{"dst": "0.0.0.0/0"}]}));
    let scene = Scene::of(lists::of([
        json!({"type": "bridge", "bridge": "br0", "ipam": ipam}),
    ]));
    let router = scene.lan(lists::V4);
    let make_bridge = || {
        scene.run("ip link add br0 up type bridge");
        scene.run(&format!("ip link set {MASTER} master br0"));
    };
    make_bridge();
    let pod = scene.start("web");
    scene.run("ip link del br0");
    scene.assert_finds("lost-bridge", &["with its uplink"]);
    assert_eq!(scene.cli("doctor --fix").status.code(), Some(1));
    assert!(scene.link("br0").is_null());
    make_bridge();
    scene.assert_fixes();
    pod.assert_reaches("10.1.0.1", 80, &router);
}

#[test]
fn a_macvlan_pod_is_mended_behind_sbr_and_its_master_is_named() {
    let ipam = lists::host_local(lists::V4).with(json!({"routes": [{"dst": "0.0.0.0/0"}]}));
    let macvlan = json!({"type": "macvlan", "master": MASTER, "ipam": ipam});
    let scene = Scene::of(lists::of([macvlan, json!({"type": "sbr"})]));
    let router = scene.lan(lists::V4);
    let pod = scene.start("web");
    let routes = pod.run("ip -4 route show table all");
    pod.run("ip -4 address flush dev eth0");
    scene.finding("pod-address", &["10.1.0.2/24"]);
    scene.assert_fixes();
    assert_eq!(pod.run("ip -4 route show table all"), routes);
    router.assert_reaches("10.1.0.2", 80, &pod);

    scene.run(&format!("ip link set {MASTER} down"));
    scene.assert_finds("master-down", &[MASTER, "default/web"]);
}
