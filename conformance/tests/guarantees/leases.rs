//! No address leaks, and none is given out twice.

use std::fs;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Node, Pod};
use serde_json::json;

use crate::parallel::at_once;
use crate::scene::*;
use crate::sender::Sender;

#[test]
fn l1_a_range_full_of_vanished_pods_is_free_again() {
    at_once([SMALL_V4, SMALL_V6, SMALL_DUAL], |subnets| {
        let scene = Scene::small(subnets);
        scene.kill_all(&scene.assert_room_for(SMALL, &[]));
        scene.assert_clean_without(&scene.assert_room_for(SMALL, &[]));
    });
}

#[test]
fn l1_ptp_reclaims_as_the_bridge_does() {
    let scene = Scene::new(lists::of([
        json!({"type": "ptp", "ipMasq": true, "ipam": ipam(SMALL_DUAL, SMALL)}),
    ]));
    scene.kill_all(&scene.assert_room_for(SMALL, &[]));
    scene.assert_clean_without(&scene.assert_room_for(SMALL, &[]));
}

#[test]
fn l2_empty_lease_files_hold_no_address() {
    let scene = Scene::small(SMALL_DUAL);
    write_empty_leases(&scene);
    scene.assert_clean_without(&scene.assert_room_for(SMALL, &[]));
}

#[test]
fn l3_a_later_plugin_that_always_fails_does_not_exhaust_the_range() {
    let scene = Scene::small(SMALL_DUAL)
        .with_script("broken", r#"echo '{"code": 999, "msg": "broken"}'; exit 1"#);
    let mut list = sized(SMALL_DUAL, SMALL);
    list["plugins"]
        .as_array_mut()
        .unwrap()
        .push(json!({"type": "broken"}));
    let failing = scene.network.with_list(list);
    for retry in 0..50 {
        let pod = scene.pod(&format!("retry{retry}")).publish(Tcp, 8080, 80);
        assert_eq!(failing.add(&pod).unwrap_err().message, "broken");
        assert_eq!(failing.del(&pod).unwrap_err().message, "broken");
        scene.kill(&pod);
    }
    scene.assert_clean_without(&scene.assert_room_for(SMALL, &[]));
}

#[test]
fn l4_a_container_restarted_in_a_new_namespace_replaces_its_lease_and_rules() {
    let scene = Scene::wide();
    let outside = scene.outside();
    scene.serve(Tcp, 8080);
    scene.kill(&scene.start_on("c1", 8080));
    let again = scene.start_on("c1", 8081);
    assert_eq!(scene.leased(), again.added.addresses());
    assert_published(&outside, 8081, "c1");
    assert_published(&outside, 8080, "node");
    scene.assert_clean_without([&again]);
}

fn assert_second_add_is_harmless(second: impl Fn(&Scene, &Started) -> Pod) {
    let scene = Scene::wide();
    let outside = scene.outside();
    let first = scene.start_on("c1", 8080);
    scene.network.add(&second(&scene, &first)).unwrap_err();
    assert_eq!(scene.leased(), first.added.addresses());
    scene.assert_working([&first]);
    assert_published(&outside, 8080, "c1");
    scene.assert_clean_without([&first]);
}

#[test]
fn l5_a_second_add_in_one_namespace_fails_and_harms_nothing() {
    assert_second_add_is_harmless(|_, first| first.pod.clone());
}

#[test]
fn l5_a_second_add_in_another_namespace_fails_while_the_first_lives() {
    assert_second_add_is_harmless(|scene, _| scene.pod("c1").publish(Tcp, 8080, 80));
}

/// A scene whose store is a small disk of its own, with one pod on it.
fn on_small_disk() -> (Scene, Started) {
    let scene = Scene::wide();
    fs::create_dir_all("/var/lib/cni").unwrap();
    scene.run("mount -t tmpfs -o size=64k,nr_inodes=64 disk /var/lib/cni");
    let pod = scene.start_on("first", 8080);
    (scene, pod)
}

fn use_up_blocks(_: &Node) {
    fs::write("/var/lib/cni/ballast", vec![1; 65 << 10]).unwrap_err();
}

fn use_up_inodes(_: &Node) {
    assert!((0..64).any(|number| fs::write(format!("/var/lib/cni/ballast{number}"), "").is_err()));
}

fn make_read_only(node: &Node) {
    node.run("mount -o remount,ro /var/lib/cni");
}

#[test]
fn l6_an_add_that_cannot_write_its_lease_leaves_nothing() {
    at_once([use_up_blocks, use_up_inodes, make_read_only], |spoil| {
        let (scene, first) = on_small_disk();
        let before = scene.leftovers();
        spoil(&scene);
        let pod = scene.pod("second").publish(Tcp, 8081, 80);
        scene.network.add(&pod).unwrap_err();
        assert_eq!(scene.leftovers(), before);
        assert!(pod.link("eth0").is_null());
        scene.assert_working([&first]);
    });
}

#[test]
fn l6_del_works_on_a_full_disk() {
    at_once([use_up_blocks, use_up_inodes], |spoil| {
        let (scene, pod) = on_small_disk();
        spoil(&scene);
        scene.assert_clean_without([&pod]);
    });
}

#[test]
fn l6_del_does_not_report_success_while_it_keeps_the_lease() {
    let (scene, pod) = on_small_disk();
    make_read_only(&scene);
    let failure = scene.network.del(&pod).unwrap_err();
    assert!(
        !failure.message.contains("not found"),
        "containerd takes this for success: {failure}"
    );
    scene.run("mount -o remount,rw /var/lib/cni");
    scene.assert_clean_without([&pod]);
}

fn assert_del_needs_no_namespace(cni_netns: &str) {
    at_once(
        [(true, true), (true, false), (false, true), (false, false)],
        |(has_result, lives)| {
            let scene = Scene::wide();
            scene.write("/run/netns/plain-file", "");
            let pod = scene.start_on("c1", 8080);
            if !has_result {
                scene.network.forget(&pod);
            }
            if !lives {
                scene.kill(&pod);
            }
            scene.del(&pod.with_netns(cni_netns));
            scene.assert_clean();
        },
    );
}

#[test]
fn l7_del_with_an_empty_netns_removes_everything() {
    assert_del_needs_no_namespace("");
}

#[test]
fn l7_del_with_a_missing_netns_removes_everything() {
    assert_del_needs_no_namespace("/run/netns/missing");
}

#[test]
fn l7_del_with_a_plain_file_for_a_netns_removes_everything() {
    assert_del_needs_no_namespace("/run/netns/plain-file");
}

#[test]
fn l7_del_needs_neither_the_port_mappings_nor_the_ranges_of_the_add() {
    let scene = Scene::wide();
    let mut pod = scene.start_on("c1", 8080).with_netns("");
    pod.capabilities.clear();
    scene.network.forget(&pod);
    scene.with_list(lists::bridged(OTHER)).del(&pod);
    scene.assert_clean();
}

/// Starts two pods, lets `lose` part them from their leases, and fills the network that it returns.
fn assert_no_duplicate_after(lose: impl Fn(&Scene, &[Started]) -> Scene + Sync) {
    at_once([SMALL_V4, SMALL_V6], |subnets| {
        let scene = Scene::small(subnets);
        let old = [scene.start("a"), scene.start("b")];
        let changed = lose(&scene, &old);
        let new = changed.assert_room_for(SMALL - 2, &old);
        at_once(&new, |pod| changed.del(pod));
        scene.assert_clean_without(&old);
    });
}

#[test]
fn l8_no_address_is_given_twice_after_the_store_is_deleted() {
    assert_no_duplicate_after(|scene, _| {
        fs::remove_dir_all("/var/lib/cni").unwrap();
        scene.clone()
    });
}

#[test]
fn l8_no_address_is_given_twice_after_the_network_is_renamed() {
    assert_no_duplicate_after(|scene, _| {
        scene.with_list(
            scene
                .network
                .list()
                .clone()
                .with(json!({"name": "renamed"})),
        )
    });
}

#[test]
fn l8_no_address_is_given_twice_after_live_leases_are_emptied() {
    assert_no_duplicate_after(|scene, pods| {
        pods.iter()
            .flat_map(Started::lease_files)
            .for_each(|lease| fs::write(lease, "").unwrap());
        scene.clone()
    });
}

#[test]
fn l8_a_live_pods_address_is_refused_on_request_after_the_store_is_deleted() {
    let scene = Scene::wide();
    let holder = scene.start("holder");
    fs::remove_dir_all("/var/lib/cni").unwrap();
    for address in holder.added.addresses() {
        scene
            .try_attach(
                scene
                    .pod("rival")
                    .with_args(&format!("IgnoreUnknown=1;IP={address}")),
            )
            .unwrap_err();
    }
    scene.assert_working([&holder]);
    scene.assert_clean_without([&holder]);
}

#[test]
fn l9_host_local_releases_by_owner_whatever_the_subnet() {
    let node = Node::boot();
    let call = |verb, pod: &Pod, subnet| {
        let ipam = json!({"type": "host-local", "subnet": subnet});
        let config =
            json!({"cniVersion": "0.3.1", "name": "testnet", "type": "calico", "ipam": ipam});
        node.plugin("host-local")
            .request(verb, &config)
            .pod(pod)
            .run()
            .success();
    };
    let [first, second] = ["first", "second"].map(|name| node.pod(name));
    call("ADD", &first, SMALL_V4);
    let kept = node.leases("testnet");
    call("ADD", &second, SMALL_V4);
    call("DEL", &second, "0.0.0.0/0");
    assert_eq!(node.leases("testnet"), kept);
    call("DEL", &first, "0.0.0.0/0");
    node.assert_clean();
}

fn assert_heir_gets_no_traffic(after_death: impl Fn(&Started)) {
    let scene = Scene::new(sized(SMALL_DUAL, 1));
    let outside = scene.outside();
    let dead = scene.attach(
        scene
            .pod("dead")
            .publish(Tcp, 8080, 80)
            .publish(Udp, 5353, 53),
    );
    dead.serve(Udp, 53);
    let senders = NODE.map(|address| Sender::new(&outside, address, 5353));
    senders
        .iter()
        .for_each(|sender| sender.assert_reaches("dead"));
    scene.kill(&dead);
    after_death(&dead);

    let heir = scene.start("heir");
    heir.serve(Udp, 53);
    assert_eq!(heir.added.addresses(), dead.added.addresses());
    scene.assert_working([&heir]);
    senders.iter().for_each(Sender::assert_reaches_nobody);
    assert!(
        NODE.iter()
            .all(|address| outside.cannot_reach(Tcp, address, 8080))
    );
}

#[test]
fn l10_a_reclaimed_address_inherits_no_port_or_flow() {
    assert_heir_gets_no_traffic(|_| ());
}

#[test]
fn l10_an_address_freed_by_hand_inherits_no_port_or_flow() {
    assert_heir_gets_no_traffic(|dead| {
        dead.lease_files()
            .iter()
            .for_each(|lease| fs::remove_file(lease).unwrap())
    });
}
