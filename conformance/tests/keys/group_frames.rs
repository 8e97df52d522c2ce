//! bridge's `groupFwdMask`.

use cleat_conformance::Protocol::Udp;
use cleat_conformance::configs::bridged_with;
use cleat_conformance::lists::{self, V4};
use cleat_conformance::scene::Scene;
use serde_json::json;

/// The group of LLDP and PTP, and that of 802.1X.
const NEAREST_BRIDGE: &str = "01:80:c2:00:00:0e";
const PORT_ACCESS: &str = "01:80:c2:00:00:03";

#[test]
fn frames_to_the_masks_groups_pass_between_pods() {
    let scene = Scene::new(lists::bridged(V4));
    let sender = scene.start("sender");
    let receiver = scene.start("receiver");
    receiver.serve(Udp, 319);
    let address = receiver.added.v4();
    let send_to = |group: &str| {
        sender.run(&format!(
            "ip neighbour replace {address} lladdr {group} dev eth0"
        ));
    };
    send_to(NEAREST_BRIDGE);
    assert!(sender.cannot_reach(Udp, address, 319));

    let masked = scene.with_list(bridged_with(V4, json!({"groupFwdMask": 16384})));
    let pod = masked.start("masked");
    assert_eq!(sender.ask(Udp, address, 319).unwrap().server, "receiver");
    send_to(PORT_ACCESS);
    assert!(sender.cannot_reach(Udp, address, 319));

    // Other lists on the bridge take no group away.
    let other = scene.with_list(bridged_with(V4, json!({"groupFwdMask": 8})));
    other.start("other");
    scene.start("plain");
    for group in [NEAREST_BRIDGE, PORT_ACCESS] {
        send_to(group);
        assert_eq!(sender.ask(Udp, address, 319).unwrap().server, "receiver");
    }
    masked.network.check(&pod).unwrap();

    scene.run("ip link set cni0 type bridge group_fwd_mask 8");
    let failure = masked.network.check(&pod).unwrap_err();
    failure.assert_is(102, "groupFwdMask");
}
