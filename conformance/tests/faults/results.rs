//! Results in which the pod's interface has no sandbox, and the DNS of a result.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::{Node, paths};
use serde_json::json;

/// Another vendor's plugin: the reference's ptp, with its result passed through a filter of jq's.
fn vendor(filter: &str) -> String {
    let ptp = paths::reference_dir().join("ptp");
    let dir = paths::reference_dir();
    format!(
        "CNI_PATH={} {} | jq '{filter}'",
        dir.display(),
        ptp.display()
    )
}

#[test]
fn chained_plugins_serve_an_interface_that_has_no_sandbox() {
    let only_host_link = ".interfaces |= .[:1] | .ips[].interface = 0";
    for (filter, backend) in [
        ("del(.interfaces[].sandbox)", "nftables"),
        (r#".interfaces[].sandbox = """#, "iptables"),
        (only_host_link, "nftables"),
    ] {
        let node = Node::boot();
        let outside = node.outside();
        node.run("iptables -P FORWARD DROP");
        node.run("ip6tables -P FORWARD DROP");
        outside.run(&format!("ip route add 10.1.0.0/24 via {}", Node::V4));
        outside.run(&format!("ip route add fd00:1::/64 via {}", Node::V6));
        outside.serve(Tcp, 80);
        let path = node.third_party_plugin("vendor", &vendor(filter));
        let list = lists::of([
            lists::ptp(DUAL).with(json!({"type": "vendor"})),
            lists::portmap().with(json!({"backend": backend})),
            json!({"type": "firewall"}),
        ]);
        let network = node.network(list).with_path(&path).with_tools();
        let pod = node.pod("pod").publish(Tcp, 8080, 80);
        network.start(&pod);
        pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside);
        pod.assert_reaches(Node::OUTSIDE_V6, 80, &outside);
        node.assert_reaches(Node::V4, 8080, &pod);
        node.assert_reaches(Node::V6, 8080, &pod);
        for index in [1, 2] {
            let check = network.step("CHECK", index, &pod, network.cached(&pod).as_ref());
            check.unwrap().run().success();
        }
        network.del(&pod).unwrap();
        node.assert_clean();
    }
}

#[test]
fn the_nodes_link_of_the_same_name_is_not_taken_for_the_pods() {
    let node = Node::boot();
    let filter = r#".interfaces[0].name = "eth0"
        | .ips = [{"interface": 0, "address": "10.9.9.9/24"}] + .ips"#;
    let path = node.third_party_plugin("vendor", &vendor(filter));
    let list = lists::of([
        lists::ptp(V4).with(json!({"type": "vendor"})),
        json!({"type": "firewall"}),
        json!({"type": "tuning", "mac": "02:00:00:00:00:42"}),
    ]);
    let network = node.network(list).with_path(&path).with_tools();
    let added = network.add(&node.pod("pod")).unwrap();
    let rules = node.iptables().join("\n");
    assert!(
        rules.contains("10.1.0.2") && !rules.contains("10.9.9.9"),
        "{rules}"
    );
    assert_ne!(added["interfaces"][0]["mac"], "02:00:00:00:00:42");
    assert_eq!(added["interfaces"][1]["mac"], "02:00:00:00:00:42");
}

#[test]
fn a_dns_key_with_any_list_replaces_the_ipams_dns() {
    for plugin in [lists::bridge(V4), lists::ptp(V4)] {
        let node = Node::boot();
        node.write("/run/resolv.conf", "nameserver 10.0.0.53\n");
        let plugin = plugin.with(json!({"ipam": {"resolvConf": "/run/resolv.conf"}}));
        let pod = node.pod("pod");
        for (dns, replaces) in [
            (json!({"nameservers": []}), true),
            (json!({"search": []}), true),
            (json!({"Options": []}), true),
            (json!({}), false),
            (json!({"domain": "", "search": null}), false),
        ] {
            let mut plugin = plugin.clone();
            plugin["dns"] = dns.clone();
            let network = node.network(lists::of([plugin]));
            let added = network.add(&pod).unwrap();
            assert_eq!(added["dns"]["nameservers"].is_null(), replaces, "{dns}");
            network.del(&pod).unwrap();
        }
    }
}
