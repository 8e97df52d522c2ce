//! Whole incidents, at the level of the plugins' calls.

use std::{fs, thread};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{OTHER, SMALL, bridged_with};
use cleat_conformance::lists::Patch;
use cleat_conformance::paths::STORE;
use cleat_conformance::reach::assert_reaches;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Node, at_once, flannel, unique};
use serde_json::{Value, json};

use cleat_conformance::trials::run_trials;

/// What flannel's plugin passes to bridge, as a list of its own. The reference has no flannel plugin.
fn as_flannel_delegates(subnet: &str) -> Value {
    let ipam = json!({"routes": [{"dst": flannel::NETWORK}]});
    bridged_with(subnet, json!({"ipMasq": false, "mtu": 1450, "ipam": ipam})).at_version("0.3.1")
}

/// Gives the node this subnet as flanneld does, and returns flannel's list for `testnet`.
fn under_flannel(node: &Node, subnet: &str) -> Value {
    flannel::lease(node, &subnet.replace(".0/", ".1/"));
    flannel::list().with(json!({"name": "testnet"}))
}

fn assert_missing_portmap_is_survived(list: impl Fn(&Node) -> Value, installed: &[&str]) {
    let scene = Scene::wide();
    let outside = scene.outside();
    let dir = scene.copy_plugins("opt", installed);
    let scene = scene.with_list(list(&scene)).with_path(&[&dir]);
    let first = scene.start_on("dns-1", 8053);
    assert_reaches(&outside, Node::V4, 8053, "dns-1");

    fs::remove_file(dir.join("portmap")).unwrap();
    scene.kill(&first);
    let stuck = first.with_netns("");
    let failure = scene.network.del(&stuck).unwrap_err();
    assert!(
        failure.message.contains("failed to find plugin"),
        "{failure}"
    );
    let second = scene.start_on("dns-2", 8053);
    scene.del(&stuck);
    assert_reaches(&outside, Node::V4, 8053, "dns-2");
    scene.assert_clean_without([&second]);
}

#[test]
fn a_pod_starts_without_portmap_and_the_stuck_del_goes_through() {
    assert_missing_portmap_is_survived(
        |_| as_flannel_delegates("10.2.7.0/24"),
        &["bridge", "host-local"],
    );
}

#[test]
fn the_flannel_plugin_alone_is_enough() {
    assert_missing_portmap_is_survived(|node| under_flannel(node, "10.2.7.0/24"), &["flannel"]);
}

/// What has become of the reference's pod in the old subnet.
#[derive(Clone, Copy)]
enum OldPod {
    Running,
    Deleted,
}

const NEW_SUBNET: &str = "10.2.44.0/29";

/// The reference fails in the new subnet, again and again, until that is full.
fn fail_with_the_reference(scene: &Scene) {
    let failing = scene
        .with_list(as_flannel_delegates(NEW_SUBNET))
        .with_reference();
    for _ in 0..=SMALL {
        let pod = scene.pod(&unique("failed"));
        let failure = failing.refusal(&pod);
        let is_about_the_bridge = failure
            .message
            .contains("already has an IP address different");
        assert!(is_about_the_bridge, "{failure}");
        scene.kill(&pod);
    }
    // Releases that keep the lease of a failed ADD leave the new range full.
    for last in 2..2 + SMALL {
        let lease = format!("{STORE}/10.2.44.{last}");
        scene.write(lease, &format!("lost{last}\r\neth0"));
    }
}

fn assert_new_subnet_is_survived(list: impl Fn(&Node, &str) -> Value + Sync) {
    at_once([OldPod::Running, OldPod::Deleted], |old_pod| {
        let scene = Scene::new(as_flannel_delegates("10.2.7.0/24"));
        let pod = scene.with_reference().start("old");
        let mut old = vec![];
        match old_pod {
            OldPod::Running => old.push(pod),
            OldPod::Deleted => scene.with_reference().del(&pod),
        }
        fail_with_the_reference(&scene);

        let ours = scene.with_list(list(&scene, NEW_SUBNET));
        let new = ours.assert_room_for(SMALL, &old);
        for pod in &old {
            assert_reaches(pod, new[0].added.v4(), 80, new[0].name());
            ours.del(pod);
        }
        assert_eq!(scene.addresses("cni0"), ["10.2.44.1/29"]);
        ours.assert_clean_without(&new);
    });
}

#[test]
fn the_first_add_succeeds_on_what_the_reference_left_after_a_subnet_change() {
    assert_new_subnet_is_survived(|_, subnet| as_flannel_delegates(subnet));
}

#[test]
fn the_flannel_plugin_survives_the_subnet_change() {
    assert_new_subnet_is_survived(under_flannel);
}

/// Everything that could grow.
#[derive(Debug, PartialEq)]
struct Footprint {
    files: usize,
    chains: usize,
    rules: usize,
    bridge_addresses: Vec<String>,
    routes: Vec<String>,
}

impl Footprint {
    /// Takes it after one pod has come and gone under each config, so that all shared state exists.
    fn when_quiet(configs: &[Scene; 2]) -> Self {
        let [first, second] = configs;
        let first_pod = first.start_on("quiet0", 7000);
        let second_pod = second.start_on("quiet1", 7001);
        first.del(&first_pod);
        second.del(&second_pod);
        Self {
            files: first.run("find /run/cleat /var/lib/cni").lines().count(),
            chains: first.nft("chain").len(),
            rules: first.nft("rule").len(),
            bridge_addresses: first.addresses("cni0"),
            routes: first.routes(),
        }
    }
}

/// Starts and stops one pod. The rounds take the two configs in turn.
fn play_round(configs: &[Scene; 2], round: usize) {
    let scene = &configs[round % 2];
    let other_config = &configs[(round + 1) % 2];
    let port = 8000 + round as u16;
    let pod = scene.pod(&format!("pod{round}")).publish(Tcp, port, 80);
    if round.is_multiple_of(5) {
        // A DEL comes during the ADD. Either call may fail, but the runtime's DEL afterwards may not.
        thread::scope(|scope| {
            scope.spawn(|| scene.network.add(&pod));
            scope.spawn(|| scene.network.del(&pod));
        });
    } else {
        scene.assert_working([&scene.attach(pod.clone())]);
    }
    if round.is_multiple_of(3) {
        other_config.del(&pod);
    } else {
        scene.del(&pod);
    }
    pod.vanish();
}

#[test]
fn a_thousand_rounds_under_two_configs_leave_the_node_as_clean_as_before() {
    const ROUNDS: usize = 1000;
    const ROUNDS_AT_ONCE: usize = 12;
    let scene = Scene::wide();
    let other = scene.with_list(bridged_with(OTHER, json!({"mtu": 1400})));
    let configs = [other, scene.clone()];
    let before = Footprint::when_quiet(&configs);
    run_trials(ROUNDS_AT_ONCE, ROUNDS, |round| play_round(&configs, round));
    scene.assert_clean();
    assert_eq!(Footprint::when_quiet(&configs), before);
}
