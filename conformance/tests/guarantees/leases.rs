//! No address leaks, and none is given out twice.

use std::fs;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::configs::{OTHER, SMALL, SMALL_DUAL, SMALL_V4, SMALL_V6, ipam, sized};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::reach::{NODE, assert_published};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Node, Pod, at_once};
use serde_json::json;

use crate::sender::Sender;

/// Fills a small range, empties it again, and asserts that nothing is left.
#[track_caller]
fn assert_whole_range_is_free(scene: &Scene) {
    let pods = scene.assert_room_for(SMALL, &[]);
    scene.assert_clean_without(&pods);
}

#[test]
fn a_range_full_of_vanished_pods_is_free_again() {
    at_once([SMALL_V4, SMALL_V6, SMALL_DUAL], |subnets| {
        let scene = Scene::small(subnets);
        let dead = scene.assert_room_for(SMALL, &[]);
        scene.kill_all(&dead);
        assert_whole_range_is_free(&scene);
    });
}

#[test]
fn ptp_reclaims_as_the_bridge_does() {
    let ptp = json!({"type": "ptp", "ipMasq": true, "ipam": ipam(SMALL_DUAL, SMALL)});
    let scene = Scene::new(lists::of([ptp]));
    let dead = scene.assert_room_for(SMALL, &[]);
    scene.kill_all(&dead);
    assert_whole_range_is_free(&scene);
}

#[test]
fn empty_lease_files_hold_no_address() {
    let scene = Scene::small(SMALL_DUAL);
    scene.write_empty_leases();
    assert_whole_range_is_free(&scene);
}

#[test]
fn a_later_plugin_that_always_fails_does_not_exhaust_the_range() {
    let scene = Scene::small(SMALL_DUAL)
        .with_script("broken", r#"echo '{"code": 999, "msg": "broken"}'; exit 1"#);
    let mut list = sized(SMALL_DUAL, SMALL);
    let plugins = list["plugins"].as_array_mut().unwrap();
    plugins.push(json!({"type": "broken"}));
    let failing = scene.network.with_list(list);
    for retry in 0..50 {
        let pod = scene.pod(&format!("retry{retry}")).publish(Tcp, 8080, 80);
        assert_eq!(failing.add(&pod).unwrap_err().message, "broken");
        assert_eq!(failing.del(&pod).unwrap_err().message, "broken");
        scene.kill(&pod);
    }
    assert_whole_range_is_free(&scene);
}

#[test]
fn a_container_restarted_in_a_new_namespace_replaces_its_lease_and_rules() {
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
    let failure = scene.refusal(&second(&scene, &first));
    assert_ne!(failure.code, 0, "a crash is no refusal: {failure}");
    assert_eq!(scene.leased(), first.added.addresses());
    scene.assert_working([&first]);
    assert_published(&outside, 8080, "c1");
    scene.assert_clean_without([&first]);
}

#[test]
fn a_second_add_in_one_namespace_fails_and_harms_nothing() {
    assert_second_add_is_harmless(|_, first| first.pod.clone());
}

#[test]
fn a_second_add_in_another_namespace_fails_while_the_first_lives() {
    assert_second_add_is_harmless(|scene, _| scene.pod("c1").publish(Tcp, 8080, 80));
}

const DISK_BYTES: usize = 64 * 1024;
const DISK_INODES: usize = 64;

/// A scene whose store is a small disk of its own, with one pod on it.
fn on_small_disk() -> (Scene, Started) {
    let scene = Scene::wide();
    fs::create_dir_all("/var/lib/cni").unwrap();
    let options = format!("size={DISK_BYTES},nr_inodes={DISK_INODES}");
    scene.run(&format!("mount -t tmpfs -o {options} disk /var/lib/cni"));
    let pod = scene.start_on("first", 8080);
    (scene, pod)
}

fn use_up_blocks(_: &Node) {
    fs::write("/var/lib/cni/ballast", vec![1; DISK_BYTES + 1]).unwrap_err();
}

fn use_up_inodes(_: &Node) {
    for number in 0..DISK_INODES {
        if fs::write(format!("/var/lib/cni/ballast{number}"), "").is_err() {
            return;
        }
    }
    panic!("the disk never fills");
}

fn make_read_only(node: &Node) {
    node.run("mount -o remount,ro /var/lib/cni");
}

#[test]
fn an_add_that_cannot_write_its_lease_leaves_nothing() {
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
fn del_works_on_a_full_disk() {
    at_once([use_up_blocks, use_up_inodes], |spoil| {
        let (scene, pod) = on_small_disk();
        spoil(&scene);
        scene.assert_clean_without([&pod]);
    });
}

#[test]
fn del_does_not_report_success_while_it_keeps_the_lease() {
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

/// What a runtime can have lost by the time of a DEL.
#[derive(Clone, Copy, PartialEq)]
enum Loss {
    Result,
    Namespace,
}

fn assert_del_needs_no_namespace(cni_netns: &str) {
    let cases: [&[Loss]; 4] = [
        &[],
        &[Loss::Result],
        &[Loss::Namespace],
        &[Loss::Result, Loss::Namespace],
    ];
    at_once(cases, |losses| {
        let scene = Scene::wide();
        scene.write("/run/netns/plain-file", "");
        let pod = scene.start_on("c1", 8080);
        if losses.contains(&Loss::Result) {
            scene.network.forget(&pod);
        }
        if losses.contains(&Loss::Namespace) {
            scene.kill(&pod);
        }
        scene.del(&pod.with_netns(cni_netns));
        scene.assert_clean();
    });
}

#[test]
fn del_with_an_empty_netns_removes_everything() {
    assert_del_needs_no_namespace("");
}

#[test]
fn del_with_a_missing_netns_removes_everything() {
    assert_del_needs_no_namespace("/run/netns/missing");
}

#[test]
fn del_with_a_plain_file_for_a_netns_removes_everything() {
    assert_del_needs_no_namespace("/run/netns/plain-file");
}

#[test]
fn del_needs_neither_the_port_mappings_nor_the_ranges_of_the_add() {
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
        let new = changed.assert_room_for(SMALL - old.len(), &old);
        at_once(&new, |pod| changed.del(pod));
        scene.assert_clean_without(&old);
    });
}

#[test]
fn no_address_is_given_twice_after_the_store_is_deleted() {
    assert_no_duplicate_after(|scene, _| {
        fs::remove_dir_all("/var/lib/cni").unwrap();
        scene.clone()
    });
}

#[test]
fn no_address_is_given_twice_after_the_network_is_renamed() {
    assert_no_duplicate_after(|scene, _| {
        let list = scene.network.list().clone();
        scene.with_list(list.with(json!({"name": "renamed"})))
    });
}

#[test]
fn no_address_is_given_twice_after_live_leases_are_emptied() {
    assert_no_duplicate_after(|scene, pods| {
        for lease in pods.iter().flat_map(Started::lease_files) {
            fs::write(lease, "").unwrap();
        }
        scene.clone()
    });
}

#[test]
fn a_live_pods_address_is_refused_on_request_after_the_store_is_deleted() {
    let scene = Scene::wide();
    let holder = scene.start("holder");
    fs::remove_dir_all("/var/lib/cni").unwrap();
    for address in holder.added.addresses() {
        let args = format!("IgnoreUnknown=1;IP={address}");
        let failure = scene.refusal(&scene.pod("rival").with_args(&args));
        assert!(failure.message.contains(&address.to_string()), "{failure}");
    }
    scene.assert_working([&holder]);
    scene.assert_clean_without([&holder]);
}

#[test]
fn host_local_releases_by_owner_whatever_the_subnet() {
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
    let first = node.pod("first");
    let second = node.pod("second");
    call("ADD", &first, SMALL_V4);
    let kept = node.leases("testnet");
    assert_eq!(kept.len(), 1);
    call("ADD", &second, SMALL_V4);
    call("DEL", &second, "0.0.0.0/0");
    assert_eq!(node.leases("testnet"), kept);
    call("DEL", &first, "0.0.0.0/0");
    node.assert_clean();
}

fn assert_heir_gets_no_traffic(after_death: impl Fn(&Started)) {
    let scene = Scene::new(sized(SMALL_DUAL, 1));
    let outside = scene.outside();
    let dead = scene.pod("dead");
    let dead = scene.attach(dead.publish(Tcp, 8080, 80).publish(Udp, 5353, 53));
    dead.serve(Udp, 53);
    let senders = NODE.map(|address| Sender::new(&outside, address, 5353));
    for sender in &senders {
        sender.assert_reaches("dead");
    }
    assert_published(&outside, 8080, "dead");
    scene.kill(&dead);
    after_death(&dead);

    let heir = scene.start("heir");
    heir.serve(Udp, 53);
    assert_eq!(heir.added.addresses(), dead.added.addresses());
    scene.assert_working([&heir]);
    for sender in &senders {
        sender.assert_reaches_nobody();
    }
    for address in NODE {
        assert!(outside.cannot_reach(Tcp, address, 8080));
    }
}

#[test]
fn a_reclaimed_address_inherits_no_port_or_flow() {
    assert_heir_gets_no_traffic(|_| ());
}

#[test]
fn an_address_freed_by_hand_inherits_no_port_or_flow() {
    assert_heir_gets_no_traffic(|dead| {
        for lease in dead.lease_files() {
            fs::remove_file(lease).unwrap();
        }
    });
}
