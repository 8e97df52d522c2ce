//! The static IPAM plugin.

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Added, Failure, Node};
use serde_json::{Value, json};

fn ipam() -> Value {
    json!({"type": "static", "addresses": [{"address": "10.1.0.9/24", "gateway": "10.1.0.254"}]})
}

fn add(keys: Value, cni_args: &str) -> Result<Added, Failure> {
    let node = Node::boot();
    let list = lists::of([json!({"type": "static", "ipam": ipam()}).with(keys)]);
    node.network(list).add(&node.pod("pod").with_args(cni_args))
}

#[test]
fn addresses_routes_and_dns_are_returned_as_configured() {
    let ips =
        json!([{"address": "10.1.0.9/24", "gateway": "10.1.0.254"}, {"address": "fd00:1::9/64"}]);
    let rest = json!({"routes": [{"dst": "0.0.0.0/0", "gw": "10.1.0.7"}], "dns": {"search": ["pods.test"]}});
    let ipam = rest.clone().with(json!({"addresses": ips}));
    let added = add(json!({"ipam": ipam}), "").unwrap();
    assert_eq!(
        *added,
        rest.with(json!({"cniVersion": "1.0.0", "ips": ips}))
    );
}

#[test]
fn cni_args_add_addresses_and_give_each_its_gateway() {
    let added = add(
        json!({}),
        "IP=10.2.0.9/24,fd00:2::9/64;GATEWAY=fd00:2::1,10.2.0.1",
    )
    .unwrap();
    assert_eq!(
        added.cidrs(),
        ["10.1.0.9/24", "10.2.0.9/24", "fd00:2::9/64"]
    );
    assert_eq!(added["ips"][0]["gateway"], "10.1.0.254");
    assert_eq!(added["ips"][1]["gateway"], "10.2.0.1");
    assert_eq!(added["ips"][2]["gateway"], "fd00:2::1");
}

#[test]
fn args_replace_the_addresses_and_runtime_config_replaces_those() {
    let args = json!({"args": {"cni": {"ips": ["10.3.0.9/24"]}}});
    assert_eq!(
        add(args.clone(), "IP=10.2.0.9/24").unwrap().cidrs(),
        ["10.3.0.9/24"]
    );
    let both = args.with(json!({"runtimeConfig": {"ips": ["10.4.0.9/24"]}}));
    assert_eq!(add(both, "").unwrap().cidrs(), ["10.4.0.9/24"]);
}

#[test]
fn an_address_without_a_prefix_length_is_refused() {
    let bare = json!({"ipam": {"addresses": [{"address": "10.1.0.9"}]}});
    add(bare, "")
        .unwrap_err()
        .assert_is(7, "ipam.addresses[0].address");
    add(json!({}), "IP=10.2.0.9")
        .unwrap_err()
        .assert_is(4, "10.2.0.9");
}

#[test]
fn a_bridge_gives_a_static_address_to_one_live_pod_at_a_time() {
    let node = Node::boot();
    let network = node.network(lists::of([
        json!({"type": "bridge", "isGateway": true, "ipam": ipam()}),
    ]));
    let first = node.pod("first");
    let second = node.pod("second");
    network.start(&first);
    network.add(&second).unwrap_err().assert_is(100, "10.1.0.9");
    node.assert_reaches("10.1.0.9", 80, &first);
    network.del(&first).unwrap();
    network.start(&second);
    node.assert_reaches("10.1.0.9", 80, &second);
}
