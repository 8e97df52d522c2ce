//! The same lists on the reference and on us give the same results and the same kernel state.

use std::collections::BTreeMap;
use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::paths::STORE;
use cleat_conformance::{Network, Node};
use serde_json::{Value, json};

#[track_caller]
fn assert_same_as_the_reference(list: Value) {
    let theirs = observe(&list, Network::with_reference);
    let ours = observe(&list, Network::clone);
    for (subject, theirs) in theirs.as_object().unwrap() {
        assert!(
            ours[subject] == *theirs,
            "{subject} differs\nours:   {}\ntheirs: {theirs}",
            ours[subject]
        );
    }
}

/// Everything that a runtime or a pod can see after an ADD, with the random parts masked.
fn observe(list: &Value, plugins: impl Fn(&Network) -> Network) -> Value {
    let node = Node::boot();
    let network = plugins(&node.network(list.clone()));
    let pod = node.pod("pod").publish(Tcp, 8080, 80);
    let result = Value::clone(&network.add(&pod).unwrap());
    let host_link = node.links_of_kind("veth").remove(0);
    let pod_end = pod.link("eth0");
    let node_end = node.link(&host_link);
    let bridge = node.link("cni0");
    let gateway_link = if bridge.is_null() { &host_link } else { "cni0" };
    // The first two words are the link's index and name.
    let shown = pod.run("ip -o -4 address show dev eth0");
    let pod_addresses: Vec<_> = shown.split_whitespace().skip(2).collect();
    let uses_host_local = list["plugins"][0]["ipam"]["type"] == "host-local";
    let store = store();
    assert_eq!(
        !store.is_empty(),
        uses_host_local,
        "the store holds {store:?}"
    );

    let seen = json!({
        "result": without_optional_parts(result),
        "links": [settings(&pod_end), settings(&node_end), settings(&bridge)],
        "flags": [
            pod.has_flag("eth0", "UP"),
            node.has_flag("cni0", "UP"),
            node.has_flag("cni0", "PROMISC"),
        ],
        "pod addresses": pod_addresses,
        "pod prefixes": pod.addresses("eth0"),
        "pod routes": [pod.run("ip -4 route"), pod.routes()],
        "node addresses": node.addresses(gateway_link),
        "node routes": node.routes(),
        "forwarding": [
            node.sysctl("net/ipv4/ip_forward"),
            node.sysctl("net/ipv6/conf/all/forwarding"),
        ],
        "store": store,
    });

    let mut text = seen.to_string();
    text = text.replace(&host_link, "HOST-LINK");
    text = text.replace(pod.netns(), "NETNS");
    // The reference's bridge borrows the MAC of its first port, so those two share a mask.
    for (link, mask) in [
        (&pod_end, "POD-MAC"),
        (&bridge, "NODE-MAC"),
        (&node_end, "NODE-MAC"),
    ] {
        if let Some(mac) = link["address"].as_str() {
            text = text.replace(mac, mask);
        }
    }
    serde_json::from_str(&text).unwrap()
}

/// A link's MTU, its bridge and its hairpin mode.
fn settings(link: &Value) -> Value {
    let hairpin = &link["linkinfo"]["info_slave_data"]["hairpin"];
    json!([link["mtu"], link["master"], hairpin])
}

/// The reference's own releases differ in whether they write an empty `dns`.
fn without_optional_parts(result: Value) -> Value {
    if result["dns"] == json!({}) {
        result.with(json!({"dns": null}))
    } else {
        result
    }
}

/// The name and text of each file in host-local's store.
fn store() -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    if !fs::exists(STORE).unwrap() {
        return files;
    }
    for entry in fs::read_dir(STORE).unwrap() {
        let entry = entry.unwrap();
        if entry.path().is_file() {
            let name = entry.file_name().into_string().unwrap();
            files.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    files
}

#[test]
fn a_plain_bridge_matches() {
    assert_same_as_the_reference(lists::of([
        json!({"type": "bridge", "ipam": lists::host_local(V4)}),
    ]));
}

#[test]
fn a_bridge_without_ipam_matches() {
    assert_same_as_the_reference(lists::of([json!({"type": "bridge", "mtu": 1300})]));
}

#[test]
fn a_dual_stack_gateway_with_ports_matches() {
    assert_same_as_the_reference(lists::bridged(DUAL));
}

#[test]
fn ranges_routes_and_dns_match() {
    let ipam = json!({
        "type": "host-local", "subnet": "10.3.0.0/20", "rangeStart": "10.3.1.0", "gateway": "10.3.15.254",
        "routes": [{"dst": "0.0.0.0/0"}, {"dst": "10.9.0.0/16", "gw": "10.3.0.9"}],
    });
    let keys = json!({"isGateway": true, "promiscMode": true, "mtu": 1400, "dns": {"nameservers": ["10.3.0.53"]}});
    assert_same_as_the_reference(lists::of([
        json!({"type": "bridge", "ipam": ipam}).with(keys)
    ]));
}

#[test]
fn the_older_versions_match() {
    for version in ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0"] {
        assert_same_as_the_reference(lists::of([lists::bridge(V4)]).at_version(version));
    }
}

#[test]
fn ptp_matches() {
    assert_same_as_the_reference(lists::of([
        lists::ptp(DUAL).with(json!({"mtu": 1400})),
        lists::portmap(),
    ]));
}

#[test]
fn static_addresses_with_tuning_match() {
    let ipam = json!({"type": "static", "addresses": [{"address": "10.1.0.9/24", "gateway": "10.1.0.254"}]});
    let bridge = json!({"type": "bridge", "isDefaultGateway": true, "ipam": ipam});
    // Not `mtu`: ours reaches the host link too.
    let tuning = json!({"type": "tuning", "mac": "02:00:00:00:00:09"});
    assert_same_as_the_reference(lists::of([bridge, tuning]));
}
