//! Each version of the protocol, and the shape of its results.

use cleat_conformance::Node;
use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, PLUGINS, Patch};
use serde_json::{Value, json};

const VERSIONS: [&str; 7] = [
    "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0",
];

/// One dual-stack result in the shape of each version.
fn result_in(version: &str) -> Value {
    let dns = json!({"nameservers": ["10.1.0.53"]});
    let routes = [
        json!({"dst": "10.9.0.0/16"}),
        json!({"dst": "fd00:9::/64", "gw": "fd00:1::9"}),
    ];
    if version < "0.3.0" {
        return json!({
            "cniVersion": version, "dns": dns,
            "ip4": {"ip": "10.1.0.2/24", "gateway": "10.1.0.1", "routes": [routes[0]]},
            "ip6": {"ip": "fd00:1::2/64", "gateway": "fd00:1::1", "routes": [routes[1]]},
        });
    }
    let mut ips = json!([
        {"address": "10.1.0.2/24", "gateway": "10.1.0.1"},
        {"address": "fd00:1::2/64", "gateway": "fd00:1::1"},
    ]);
    if version < "1.0.0" {
        ips[0]["version"] = "4".into();
        ips[1]["version"] = "6".into();
    }
    json!({"cniVersion": version, "ips": ips, "routes": routes, "dns": dns})
}

/// The result of host-local, configured to give what [`result_in`] describes.
fn allocate(node: &Node, network: &str, version: Value) -> Value {
    node.write("/run/resolv.conf", "nameserver 10.1.0.53\n");
    let keys = json!({"routes": result_in("1.0.0")["routes"], "resolvConf": "/run/resolv.conf"});
    let config =
        json!({"name": network, "type": "host-local", "ipam": lists::host_local(DUAL).with(keys)});
    let config = config.with(json!({"cniVersion": version}));
    node.plugin("host-local")
        .pod(&node.pod("pod"))
        .request("ADD", &config)
        .run()
        .success()
        .json()
}

/// What portmap, with no port to publish, returns for a `prevResult` under a config of `version`.
fn passed_on(node: &Node, previous: &Value, version: &str) -> Value {
    let config = lists::single(lists::portmap())
        .at_version(version)
        .with(json!({"prevResult": previous}));
    let call = node.plugin("portmap").pod(&node.pod("pod"));
    call.request("ADD", &config).run().success().json()
}

#[test]
fn every_plugin_lists_every_version() {
    let node = Node::boot();
    for plugin in PLUGINS {
        let call = node
            .plugin(plugin)
            .without_env("CNI_PATH")
            .request("VERSION", &json!({"cniVersion": "1.1.0"}));
        assert_eq!(
            call.run().success().json(),
            json!({"cniVersion": "1.1.0", "supportedVersions": VERSIONS})
        );
    }
}

#[test]
fn version_needs_no_input() {
    let reply = Node::boot()
        .plugin("bridge")
        .env("CNI_COMMAND", "VERSION")
        .run()
        .success();
    assert_eq!(reply.json()["supportedVersions"], json!(VERSIONS));
}

#[test]
fn a_result_has_the_shape_of_its_version() {
    let node = Node::boot();
    for version in VERSIONS {
        assert_eq!(
            allocate(&node, &format!("net-{version}"), version.into()),
            result_in(version)
        );
    }
}

#[test]
fn no_version_means_0_1_0() {
    let node = Node::boot();
    assert_eq!(allocate(&node, "absent", Value::Null), result_in("0.1.0"));
    assert_eq!(allocate(&node, "empty", "".into()), result_in("0.1.0"));
}

#[test]
fn a_chained_plugin_passes_prev_result_on_in_every_version() {
    let node = Node::boot();
    for version in VERSIONS {
        let previous = result_in(version);
        assert_eq!(passed_on(&node, &previous, version), previous);
    }
}

#[test]
fn a_prev_result_of_another_version_is_converted() {
    let node = Node::boot();
    for (from, to) in [
        ("0.2.0", "1.0.0"),
        ("0.3.1", "1.1.0"),
        ("1.0.0", "0.4.0"),
        ("1.1.0", "0.2.0"),
    ] {
        assert_eq!(passed_on(&node, &result_in(from), to), result_in(to));
    }
}

#[test]
fn the_fields_of_1_1_0_survive_a_chained_plugin() {
    let node = Node::boot();
    let previous = result_in("1.1.0").with(json!({
        "interfaces": [{
            "name": "eth0", "mac": "02:00:00:00:00:01", "mtu": 1400, "sandbox": "/run/netns/a",
            "socketPath": "/run/vhost.sock", "pciID": "0000:00:1f.6",
        }],
        "routes": [{"dst": "10.9.0.0/16", "mtu": 1300, "advmss": 1200, "priority": 7, "table": 9, "scope": 0}],
    }));
    assert_eq!(passed_on(&node, &previous, "1.1.0"), previous);
}

#[test]
fn a_list_works_in_every_version() {
    let node = Node::boot();
    let outside = node.outside();
    for version in VERSIONS {
        let network = node.network(lists::bridged(DUAL).at_version(version));
        let pod = node.pod(&format!("pod-{version}")).publish(Tcp, 8080, 80);
        assert_eq!(network.start(&pod)["cniVersion"], version);
        outside.assert_reaches(Node::V4, 8080, &pod);
        outside.assert_reaches(Node::V6, 8080, &pod);
        if version >= "0.4.0" {
            network.check(&pod).unwrap();
        }
        network.del(&pod).unwrap();
    }
    node.assert_clean();
}

#[test]
fn two_addresses_of_a_family_do_not_fit_a_result_before_0_3_0() {
    let node = Node::boot();
    let list = lists::of([lists::bridge("10.1.0.0/24 10.2.0.0/24")]).at_version("0.2.0");
    let failure = node.network(list).add(&node.pod("pod")).unwrap_err();
    assert!(
        failure.message.contains("0.2.0") || failure.message.contains("0.3.0"),
        "{failure}"
    );
    node.assert_clean();
}
