//! macvlan's keys, and what only one pod on a master can have.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lan::MASTER;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::paths::LIST;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Pod, at_once, ip};
use serde_json::{Value, json};

use crate::lan::{Lan, SLOTS, Subject, by_the_reference};
use crate::promises::{self, assert_has_no_link, problems};

const MAC: &str = "02:00:00:00:00:01";

fn lan() -> Lan {
    Lan::of(Subject::Macvlan)
}

/// The list with these keys, and no MAC of its own.
fn any_mac(lan: &Lan, keys: Value) -> Scene {
    let plugin = lan.network.list()["plugins"][0].clone();
    lan.with_list(lists::of([plugin.with(json!({"mac": null})).with(keys)]))
}

fn options(pod: &Pod) -> Value {
    pod.link(&pod.ifname)["linkinfo"]["info_data"].clone()
}

#[test]
fn it_keeps_the_common_promises() {
    promises::assert_all(&lan());
}

#[test]
fn the_mode_says_whether_pods_reach_each_other() {
    let lan = lan();
    for (mode, are_neighbours) in [("", true), ("private", false), ("vepa", false)] {
        let scene = any_mac(&lan, json!({"mode": mode}));
        let pods = [scene.attach(lan.new_pod()), scene.attach(lan.new_pod())];
        lan.assert_working(&pods);
        let is_cut_off = pods[0].cannot_reach(Tcp, pods[1].added.v4(), 80);
        assert_eq!(is_cut_off, !are_neighbours, "{mode}");
        let in_another_mode = any_mac(&lan, json!({"mode": "passthru"}));
        let failure = in_another_mode.network.check(&pods[0]).unwrap_err();
        failure.assert_is(102, "no macvlan in mode passthru");
        lan.assert_clean_without(&pods);
    }
}

#[test]
fn the_link_has_the_mtu_and_the_queue_that_are_asked_for() {
    let lan = lan();
    let scene = lan.with_keys(json!({"mtu": 1400, "bcqueuelen": 77}));
    let pod = scene.attach(lan.new_pod());
    assert_eq!(pod.link("eth0")["mtu"], 1400);
    assert_eq!(options(&pod)["bcqueuelen"], 77);
    pod.run("ip link set eth0 mtu 1300");
    let failure = scene.network.check(&pod).unwrap_err();
    failure.assert_is(102, "1300, not 1400");
}

#[test]
fn the_runtimes_mac_wins_over_the_variable_and_that_over_the_key() {
    let lan = lan();
    let scene = lan.with_keys(json!({"capabilities": {"mac": true}}));
    let with_variable = || lan.new_pod().with_args("MAC=02:00:00:00:00:0a");
    let with_both = with_variable().with_capability("mac", json!("02:00:00:00:00:0b"));
    let cases = [
        (lan.new_pod(), MAC),
        (with_variable(), "02:00:00:00:00:0a"),
        (with_both, "02:00:00:00:00:0b"),
    ];
    for (pod, mac) in cases {
        assert_eq!(scene.attach(pod).link("eth0")["address"], mac);
    }
}

#[test]
fn without_a_master_it_takes_the_default_routes_link() {
    let lan = lan();
    let scene = lan.with_keys(json!({"master": null}));
    let failure = scene.refusal(&lan.new_pod());
    failure.assert_is(7, "master: missing, and the node has no default route");
    lan.run(&format!("ip route add default dev {MASTER}"));
    lan.assert_working([&scene.attach(lan.new_pod())]);
}

#[test]
fn the_master_may_be_a_link_of_the_pods() {
    let lan = lan();
    let pod = lan.new_pod();
    lan.run(&format!("ip link set {MASTER} netns {}", pod.netns()));
    pod.run(&format!("ip link set {MASTER} up"));
    let scene = lan.with_keys(json!({"linkInContainer": true}));
    let pod = scene.attach(pod);
    lan.assert_working([&pod]);
    scene.network.check(&pod).unwrap();
    scene.modern().status().unwrap();
    scene.del(&pod.with_netns(""));
    assert!(pod.link("eth0").is_null() && pod.has_flag(MASTER, "UP"));
}

#[test]
fn without_an_ipam_the_link_is_just_up() {
    let lan = lan();
    for ipam in [Value::Null, json!({})] {
        let mut plugin = Subject::Macvlan.keys(0);
        plugin["ipam"] = ipam;
        let network = lan.network.with_list(lists::of([plugin]));
        let pod = lan.new_pod();
        assert!(network.add(&pod).unwrap().cidrs().is_empty());
        pod.run(&format!("ip address add {}/29 dev eth0", lan.address(2)));
        pod.assert_reaches(lan.address(1), 80, &lan.router);
        network.check(&pod).unwrap();
        network.del(&pod).unwrap();
    }
    lan.assert_clean();
}

#[test]
fn bad_keys_are_refused_with_a_remedy_and_do_not_stop_a_del() {
    let lan = lan();
    let cases = [
        (json!({"mode": "l2"}), "mode: \"l2\" is no mode; use bridge"),
        (json!({"master": "eth9"}), "master: the node has no link"),
        (json!({"master": "x".repeat(300)}), "master: the node has"),
        (json!({"master": "lo"}), "name an Ethernet link"),
        (json!({"mtu": 1501}), "mtu: 1501 is out of range; use 68 to"),
        (json!({"mtu": -1}), "mtu"),
        (json!({"mac": "01:00:00:00:00:01"}), "no unicast MAC"),
        (json!({"bcqueuelen": "many"}), "bcqueuelen"),
    ];
    let running = lan.start_in(1);
    for (keys, text) in &cases {
        let pod = lan.new_pod();
        let scene = lan.with_keys(keys.clone());
        scene.refusal(&pod).assert_is(7, text);
        assert_has_no_link(&pod);
        scene.del(&running);
    }
    lan.assert_clean();
}

#[test]
fn status_and_the_doctor_name_a_missing_master() {
    let lan = lan();
    lan.write(LIST, &lan.network.list().to_string());
    lan.run(&format!(
        "ip address add {}/29 dev {MASTER}",
        lan.address(6)
    ));
    let pod = lan.start_in(0);
    assert_eq!(lan.report("doctor", 0)["findings"], json!([]));
    lan.run(&format!("ip link delete {MASTER}"));
    lan.modern().status().unwrap_err().assert_is(50, MASTER);
    assert_eq!(
        problems(&lan.report("doctor", 1)),
        ["not-ready", "pod-link"]
    );
    lan.assert_clean_without([&pod]);
}

#[test]
fn a_live_holder_of_the_mac_is_named() {
    let lan = lan();
    let holder = lan.start_in(0);
    let pod = lan.new_pod();
    let text = format!("the MAC {MAC} is held by container {}", holder.container_id);
    lan.refusal(&pod).assert_is(100, &text);
    assert_has_no_link(&pod);

    let masters = lan.link(MASTER)["address"].clone();
    let failure = lan.with_keys(json!({"mac": masters})).refusal(&pod);
    failure.assert_is(100, &format!("held by the node's link {MASTER}"));
    lan.assert_working([&holder]);
}

#[test]
fn tuning_gets_a_dead_pods_mac_and_not_a_live_ones() {
    let lan = lan();
    let macvlan = any_mac(&lan, json!({})).network.list()["plugins"][0].clone();
    let scene = lan.with_list(lists::of([macvlan, json!({"type": "tuning", "mac": MAC})]));
    let holder = scene.attach(lan.new_pod());
    let refused = lan.new_pod();
    scene.refusal(&refused).assert_is(100, &holder.container_id);
    scene.del(&refused);
    holder.vanish();
    let heir = scene.attach(lan.new_pod());
    lan.assert_working([&heir]);
    scene.network.check(&heir).unwrap();
}

#[test]
fn one_pod_at_a_time_has_a_master_in_passthru_mode() {
    let lan = lan();
    let scene = any_mac(&lan, json!({"mode": "passthru"}));
    let holder = scene.attach(lan.new_pod());
    for scene in [&scene, &*lan] {
        let failure = scene.refusal(&lan.new_pod());
        failure.assert_is(100, &holder.container_id);
    }
    holder.vanish();
    lan.assert_working([&scene.attach(lan.new_pod())]);
}

#[test]
fn a_fixed_address_goes_to_one_live_pod_whoever_added_that() {
    let lan = lan();
    let ours = any_mac(&lan, lan.fixed_addresses(5));
    for adder in [&by_the_reference(&ours), &ours] {
        let holder = adder.attach(lan.new_pod());
        let failure = ours.refusal(&lan.new_pod());
        failure.assert_is(100, &format!("the address {} is held by", lan.address(5)));
        lan.assert_working([&holder]);
        holder.vanish();
        // The router knows the holder's MAC, so this also needs the announcement.
        let heir = ours.attach(lan.new_pod());
        lan.assert_working([&heir]);
        ours.del(&heir);
    }
}

#[test]
fn of_several_adds_for_one_fixed_address_one_passes() {
    let lan = lan();
    let scene = any_mac(&lan, lan.fixed_addresses(5));
    let pods: Vec<Pod> = (0..4).map(|_| lan.new_pod()).collect();
    let passed = at_once(&pods, |pod| scene.network.add(pod).is_ok());
    assert_eq!(passed.iter().filter(|passed| **passed).count(), 1);
}

#[test]
fn host_local_passes_over_the_nodes_address_and_another_networks() {
    let lan = lan();
    lan.run(&format!(
        "ip address add {}/29 dev {MASTER}",
        lan.address(2)
    ));
    let first = lan.start_in(0);
    assert_eq!(first.added.v4(), ip(lan.address(3)));
    let renamed = lan.slot(1).network.list().clone();
    let other = lan.with_list(renamed.with(json!({"name": "other"})));
    lan.assert_working([&first, &other.attach(lan.new_pod())]);
}

#[test]
fn an_ipv6_address_that_the_lan_has_fails_the_add() {
    let lan = lan();
    let pod = lan.pod("detecting");
    let failure = lan.with_keys(lan.fixed_addresses(1)).refusal(&pod);
    failure.assert_is(100, "duplicate address detection found");
    assert_has_no_link(&pod);
    lan.assert_clean();
}

#[test]
fn a_second_add_is_refused_while_the_first_pod_lives() {
    let lan = lan();
    let scene = any_mac(&lan, json!({}));
    let first = scene.attach(lan.new_pod());
    scene.refusal(&first).assert_is(100, "already exists");
    let again = lan.new_pod().with_id(&first.container_id);
    scene.refusal(&again).assert_is(100, "duplicate allocation");
    lan.assert_working([&first]);
    first.vanish();
    let again = scene.attach(again);
    lan.assert_working([&again]);
    lan.assert_clean_without([&again]);
}

#[test]
fn a_link_that_has_moved_on_keeps_its_address_until_its_del() {
    let lan = lan();
    let pods = lan.fill();
    let home = lan.new_pod();
    pods[0].run(&format!("ip link set eth0 netns {}", home.netns()));
    lan.kill(&pods[0]);
    // It shows no address yet.
    lan.report("gc", 0);
    assert_eq!(lan.leased().len(), 2 * SLOTS);
    any_mac(&lan, json!({}))
        .refusal(&lan.new_pod())
        .assert_is(101, "no IP addresses");
    lan.assert_clean_without(&pods);
    assert_has_no_link(&home);
}

#[test]
fn the_references_pod_keeps_its_address_if_only_a_socket_holds_it() {
    let lan = lan();
    let hidden = lan.start_by_the_reference_in(0);
    let _others = [lan.start_in(1), lan.start_in(2)];
    let _socket = hidden.socket(Tcp, hidden.added.v4()).unwrap();
    hidden.vanish();
    let failure = any_mac(&lan, json!({})).refusal(&lan.new_pod());
    failure.assert_is(101, "no IP addresses");
}

#[test]
fn a_pod_that_hands_its_addresses_to_a_vm_keeps_them() {
    let lan = lan();
    let theirs = lan.start_by_the_reference_in(0);
    let ours = [lan.start_in(1), lan.start_in(2)];
    theirs.become_a_vm();
    ours[0].become_a_vm();
    let scene = any_mac(&lan, json!({}));
    scene.refusal(&lan.new_pod()).assert_is(101, "no IP");
    lan.del(&theirs);

    lan.lose_store();
    let heir = scene.attach(lan.new_pod());
    assert_eq!(heir.added.cidrs(), theirs.added.cidrs());
    scene.refusal(&lan.new_pod()).assert_is(101, "no IP");
}

#[test]
fn lost_records_and_leases_come_back_from_the_pods_links() {
    let lan = lan();
    let pod = lan.start_in(0);
    lan.lose_records();
    lan.del(&lan.start_in(1));
    let entry = &lan.report("ls", 0)["attachments"][0];
    assert_eq!(entry["podLinkKind"], "macvlan");

    lan.lose_store();
    assert_eq!(problems(&lan.report("doctor", 1)), ["lost-lease"]);
    lan.cleat(["doctor", "--fix"]).run().success();
    lan.network.check(&pod).unwrap();
    lan.del(&pod.with_netns(""));
    assert_has_no_link(&pod);
    lan.assert_clean();
}
