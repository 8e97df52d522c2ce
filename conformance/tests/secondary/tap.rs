//! tap's keys.

use cleat_conformance::lists;
use serde_json::json;

use crate::lan::{Lan, Subject};
use crate::promises::{self, assert_has_no_link, problems};

#[test]
fn it_keeps_the_common_promises() {
    promises::assert_all(&Lan::of(Subject::Tap));
}

#[test]
fn the_tap_has_all_that_is_asked_for() {
    let lan = Lan::of(Subject::Tap);
    let pod = lan.new_pod();
    pod.run("ip link add inner type bridge");
    let keys = json!({
        "multiQueue": true, "mtu": 9000, "owner": 1001, "group": 1002, "bridge": "inner",
        "selinuxContext": "system_u:system_r:container_t:s0",
    });
    let pod = lan.with_keys(keys).attach(pod);
    let link = pod.link("eth0");
    assert_eq!(link["address"], "02:00:00:00:00:01");
    assert_eq!(link["mtu"], 9000);
    assert_eq!(link["master"], "inner");
    let options = &link["linkinfo"]["info_data"];
    assert_eq!(options["type"], "tap");
    assert_eq!(options["multi_queue"], true);
    assert_eq!(options["persist"], true);
    assert_eq!([&options["user"], &options["group"]], [1001, 1002]);
}

#[test]
fn without_keys_it_has_no_owner_and_no_address() {
    let lan = Lan::of(Subject::Tap);
    let network = lan.network.with_list(lists::of([json!({"type": "tap"})]));
    let pod = lan.new_pod();
    assert!(network.add(&pod).unwrap().cidrs().is_empty());
    assert!(pod.has_flag("eth0", "UP"));
    let options = &pod.link("eth0")["linkinfo"]["info_data"];
    assert!(options["user"].is_null() && options["group"].is_null());
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();
    assert_has_no_link(&pod);
}

#[test]
fn pods_may_all_have_one_address_on_their_taps() {
    let lan = Lan::of(Subject::Tap);
    let scene = lan.with_keys(lan.fixed_addresses(5));
    let pods = [scene.attach(lan.new_pod()), scene.attach(lan.new_pod())];
    assert!(problems(&lan.report("doctor", 0)).is_empty());
    lan.assert_clean_without(&pods);
}

#[test]
fn bad_keys_are_refused_with_a_remedy() {
    let lan = Lan::of(Subject::Tap);
    let cases = [
        (json!({"bridge": "br9"}), "bridge: the pod has no link"),
        (json!({"bridge": "lo"}), "bridge: "),
        (json!({"mtu": 70000}), "mtu: 70000 is out of range"),
        (
            json!({"owner": 4294967295u32}),
            "owner: 4294967295 is no ID",
        ),
        (json!({"group": -1}), "group"),
    ];
    for (keys, text) in cases {
        let pod = lan.new_pod();
        lan.with_keys(keys).refusal(&pod).assert_is(7, text);
        assert_has_no_link(&pod);
    }
    lan.assert_clean();
}
