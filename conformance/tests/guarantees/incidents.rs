//! Whole incidents, at the level of the plugins' calls.

use std::fs;
use std::path::Path;

use cleat_conformance::Node;
use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, Patch};
use serde_json::{Value, json};

use crate::parallel::{at_once, count_up};
use crate::scene::*;

/// What flannel's plugin passes to bridge, as a list of its own. The reference has no flannel plugin.
fn as_flannel_delegates(subnet: &str) -> Value {
    let ipam = json!({"routes": [{"dst": "10.2.0.0/16"}]});
    bridged_with(subnet, json!({"ipMasq": false, "mtu": 1450, "ipam": ipam})).at_version("0.3.1")
}

/// Writes subnet.env as flanneld does, and returns flannel's list.
fn flannel(node: &Node, subnet: &str) -> Value {
    let gateway = subnet.replace(".0/", ".1/");
    let env = format!(
        "FLANNEL_NETWORK=10.2.0.0/16\nFLANNEL_SUBNET={gateway}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n"
    );
    node.write("/run/flannel/subnet.env", &env);
    let flannel =
        json!({"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}});
    lists::of([flannel, lists::portmap()]).at_version("0.3.1")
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
    assert!(
        scene
            .network
            .del(&stuck)
            .unwrap_err()
            .message
            .contains("failed to find plugin")
    );
    let second = scene.start_on("dns-2", 8053);
    scene.del(&stuck);
    assert_reaches(&outside, Node::V4, 8053, "dns-2");
    scene.assert_clean_without([&second]);
}

#[test]
fn i1_a_pod_starts_without_portmap_and_the_stuck_del_goes_through() {
    assert_missing_portmap_is_survived(
        |_| as_flannel_delegates("10.2.7.0/24"),
        &["bridge", "host-local"],
    );
}

#[test]
fn i1_the_flannel_plugin_alone_is_enough() {
    assert_missing_portmap_is_survived(|node| flannel(node, "10.2.7.0/24"), &["flannel"]);
}

/// The reference runs a pod in the old subnet, and then fails in the new one until that is full.
fn assert_new_subnet_is_survived(list: impl Fn(&Node, &str) -> Value + Sync) {
    const NEW: &str = "10.2.44.0/29";
    at_once([true, false], |old_pod_runs| {
        let scene = Scene::new(as_flannel_delegates("10.2.7.0/24"));
        let mut old = vec![scene.with_reference().start("old")];
        if !old_pod_runs {
            scene.with_reference().del(&old.remove(0));
        }
        let failing = scene.with_list(as_flannel_delegates(NEW)).with_reference();
        for _ in 0..=SMALL {
            let pod = scene.pod(&unique("failed"));
            let failure = failing.try_attach(pod.clone()).unwrap_err();
            assert!(
                failure
                    .message
                    .contains("already has an IP address different"),
                "{failure}"
            );
            scene.kill(&pod);
        }
        // Releases that keep the lease of a failed ADD leave the new range full.
        (2..2 + SMALL).for_each(|last| {
            scene.write(
                format!("{STORE}/10.2.44.{last}"),
                &format!("lost{last}\r\neth0"),
            )
        });

        let ours = scene.with_list(list(&scene, NEW));
        let new = ours.assert_room_for(SMALL, &old);
        for pod in &old {
            assert_reaches(pod, &new[0].added.v4().to_string(), 80, new[0].name());
            ours.del(pod);
        }
        assert_eq!(scene.addresses("cni0"), ["10.2.44.1/29"]);
        ours.assert_clean_without(&new);
    });
}

#[test]
fn i2_the_first_add_succeeds_on_what_the_reference_left_after_a_subnet_change() {
    assert_new_subnet_is_survived(|_, subnet| as_flannel_delegates(subnet));
}

#[test]
fn i2_the_flannel_plugin_survives_the_subnet_change() {
    assert_new_subnet_is_survived(flannel);
}

/// Everything that could grow: the state's files, the rules, and the bridge's addresses and routes.
fn footprint(scene: &Scene) -> impl PartialEq + std::fmt::Debug + use<> {
    let dirs = ["/run/cleat", "/var/lib/cni"]
        .into_iter()
        .filter(|dir| Path::new(dir).exists());
    let files = scene
        .command("find")
        .args(dirs)
        .run()
        .success()
        .stdout
        .lines()
        .count();
    (
        files,
        ["chain", "rule"].map(|kind| scene.nft(kind).len()),
        scene.addresses("cni0"),
        scene.routes(),
    )
}

#[test]
fn i5_a_thousand_rounds_under_two_configs_leave_the_node_as_clean_as_before() {
    let first = Scene::wide();
    let configs = [
        first.with_list(bridged_with(OTHER, json!({"mtu": 1400}))),
        first.clone(),
    ];
    let quiet_rounds = || {
        let pods = [
            configs[0].start_on("quiet0", 7000),
            configs[1].start_on("quiet1", 7001),
        ];
        configs
            .iter()
            .zip(&pods)
            .for_each(|(scene, pod)| scene.del(pod));
    };
    quiet_rounds();
    let before = footprint(&first);
    let rounds = count_up(12, |round| {
        if round >= 1000 {
            return false;
        }
        let scene = &configs[round % 2];
        let pod = scene
            .pod(&format!("pod{round}"))
            .publish(Tcp, 8000 + round as u16, 80);
        if round % 5 == 0 {
            // Either call may fail. The runtime's DEL afterwards may not.
            at_once([true, false], |adds| {
                if adds {
                    scene.network.add(&pod).is_ok()
                } else {
                    scene.network.del(&pod).is_ok()
                }
            });
        } else {
            scene.assert_working([&scene.attach(pod.clone())]);
        }
        // Every third DEL comes under the other config.
        configs[(round + usize::from(round % 3 == 0)) % 2].del(&pod);
        pod.vanish();
        true
    });
    assert_eq!(rounds, 1000);
    first.assert_clean();
    quiet_rounds();
    assert_eq!(footprint(&first), before);
}
