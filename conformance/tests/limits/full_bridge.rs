//! A Linux bridge holds 1,023 ports.

use cleat_conformance::Node;
use cleat_conformance::lists::{self, V4};

const MOST_PORTS: usize = 1023;

#[test]
fn the_pod_past_a_bridges_last_port_gets_a_clear_error_and_leaves_nothing() {
    let node = Node::boot();
    let network = node.network(lists::bridged(V4));
    let first = node.pod("first");
    let last = node.pod("last");
    let surplus = node.pod("surplus");
    let address = network.start(&first).v4();
    // Idle links take every port but those of `first` and `last`, at a fraction of a pod's cost.
    let fillers =
        (2..MOST_PORTS).map(|port| format!("link add filler{port} master cni0 type ifb\n"));
    node.command("ip")
        .args(["-batch", "-"])
        .stdin(fillers.collect::<String>())
        .run()
        .success();
    network.add(&last).unwrap();
    last.assert_reaches(address, 80, &first);

    network
        .add(&surplus)
        .unwrap_err()
        .assert_is(101, "cni0 is full: Linux allows 1023 ports");
    assert_eq!(node.leases("testnet").len(), 2);
    assert!(surplus.link("eth0").is_null());

    network.del(&last).unwrap();
    network.add(&surplus).unwrap();
    surplus.assert_reaches(address, 80, &first);
}
