//! The flannel plugin: subnet.env in, a delegate's config out.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::flannel::SUBNET_FILE;
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::{Network, Node, ip};
use serde_json::{Value, json};

use crate::fixtures::SUBNET_ENV;

const IPV6: &str = "FLANNEL_IPV6_NETWORK=fd00:244::/48\nFLANNEL_IPV6_SUBNET=fd00:244:0:7::1/64\n";

fn flannel(node: &Node, subnet_env: &str, keys: Value) -> Network {
    node.write(SUBNET_FILE, subnet_env);
    node.network(lists::of([json!({"type": "flannel"}).with(keys)]).at_version("1.1.0"))
}

#[test]
fn the_defaults_are_a_gateway_bridge_with_a_route_to_the_cluster() {
    let node = Node::boot();
    let pod = node.pod("pod");
    flannel(&node, SUBNET_ENV, json!({})).add(&pod).unwrap();
    assert_eq!(node.addresses("cni0"), ["10.244.7.1/24"]);
    assert_eq!(
        pod.routes(),
        [
            "10.244.0.0/16 via 10.244.7.1 dev eth0",
            "10.244.7.0/24 dev eth0"
        ]
    );
    assert_eq!(pod.link("eth0")["mtu"], 1450);
}

#[test]
fn ipv6_works_alone_and_beside_ipv4() {
    for (subnet_env, wanted) in [
        (
            format!("{IPV6}FLANNEL_MTU=1430\nFLANNEL_IPMASQ=true\n"),
            "fd00:244:0:7::2/64",
        ),
        (
            format!("{SUBNET_ENV}{IPV6}"),
            "10.244.7.2/24 fd00:244:0:7::2/64",
        ),
    ] {
        let node = Node::boot();
        let pod = node.pod("pod");
        let added = flannel(&node, &subnet_env, json!({})).add(&pod).unwrap();
        assert_eq!(added.cidrs().join(" "), wanted);
        assert!(
            pod.routes()
                .contains(&"fd00:244::/48 via fd00:244:0:7::1 dev eth0".into())
        );
        assert!(pod.pings("fd00:244:0:7::1"));
    }
}

#[test]
fn each_of_several_networks_gets_one_route_after_the_ipams_own() {
    let node = Node::boot();
    let subnet_env =
        SUBNET_ENV.replace("10.244.0.0/16", "10.244.0.0/16,10.245.0.0/16,10.244.0.0/16");
    let network = flannel(
        &node,
        &subnet_env,
        json!({"ipam": {"routes": [{"dst": "10.96.0.0/12"}]}}),
    );
    let routes =
        json!([{"dst": "10.96.0.0/12"}, {"dst": "10.244.0.0/16"}, {"dst": "10.245.0.0/16"}]);
    assert_eq!(network.add(&node.pod("pod")).unwrap()["routes"], routes);
}

#[test]
fn the_plugin_masquerades_when_flanneld_does_not() {
    let node = Node::boot();
    let outside = node.outside();
    outside.serve(Tcp, 80);
    let pod = node.pod("pod");
    let subnet_env = SUBNET_ENV.replace("IPMASQ=true", "IPMASQ=false");
    flannel(
        &node,
        &subnet_env,
        json!({"delegate": {"isDefaultGateway": true}}),
    )
    .add(&pod)
    .unwrap();
    assert_eq!(
        pod.assert_reaches(Node::OUTSIDE_V4, 80, &outside),
        ip(Node::V4)
    );
}

#[test]
fn delegate_keys_win_over_subnet_env_and_the_defaults() {
    let node = Node::boot();
    let pod = node.pod("pod");
    let delegate = json!({"bridge": "pods0", "mtu": 1300, "isGateway": false});
    flannel(&node, SUBNET_ENV, json!({"delegate": delegate}))
        .add(&pod)
        .unwrap();
    assert_eq!(pod.link("eth0")["mtu"], 1300);
    assert!(node.addresses("pods0").is_empty());
}

#[test]
fn runtime_config_reaches_the_delegate_and_its_ipam() {
    let node = Node::boot();
    let pod = node
        .pod("pod")
        .with_capability("mac", json!("02:00:00:00:00:42"));
    let pod = pod.with_capability("ips", json!(["10.244.7.42"]));
    flannel(
        &node,
        SUBNET_ENV,
        json!({"capabilities": {"mac": true, "ips": true}}),
    )
    .add(&pod)
    .unwrap();
    assert_eq!(pod.addresses("eth0"), ["10.244.7.42/24"]);
    assert_eq!(pod.link("eth0")["address"], "02:00:00:00:00:42");
}

#[test]
fn a_third_partys_delegate_gets_the_config_that_is_kept_in_data_dir() {
    let node = Node::boot();
    let body = r#"cat >"/run/$CNI_COMMAND"; echo '{"cniVersion": "1.1.0", "ips": [{"address": "10.244.7.9/24"}]}'"#;
    let path = node.third_party_plugin("vendor", body);
    node.write("/run/other.env", SUBNET_ENV);
    let keys = json!({
        "subnetFile": "/run/other.env", "dataDir": "/run/state",
        "delegate": {"type": "vendor", "master": "eth9"}, "ipam": {"dataDir": "/run/leases"},
    });
    let network = flannel(&node, "", keys).with_path(&path);
    let pod = node.pod("pod");
    let read = |path| serde_json::from_str::<Value>(&fs::read_to_string(path).unwrap()).unwrap();
    let ipam = lists::host_local("10.244.7.0/24");
    let wanted = json!({
        "cniVersion": "1.1.0", "name": "testnet", "type": "vendor", "master": "eth9", "mtu": 1450, "ipMasq": false,
        "ipam": ipam.with(json!({"dataDir": "/run/leases", "routes": [{"dst": "10.244.0.0/16"}]})),
    });
    assert_eq!(network.add(&pod).unwrap().cidrs(), ["10.244.7.9/24"]);
    assert_eq!(read("/run/ADD"), wanted);
    assert_eq!(read("/run/state/pod"), wanted);
    network.del(&pod).unwrap();
    assert_eq!(read("/run/DEL").with(json!({"prevResult": null})), wanted);
    assert!(!fs::exists("/run/state/pod").unwrap());
}

#[test]
fn a_missing_subnet_env_says_that_flanneld_has_not_started() {
    let node = Node::boot();
    let network = flannel(&node, SUBNET_ENV, json!({}));
    let pod = node.pod("pod");
    network.status().unwrap();
    fs::remove_file(SUBNET_FILE).unwrap();
    network.add(&pod).unwrap_err().assert_is(11, "flanneld");
    network.status().unwrap_err().assert_is(50, "flanneld");
    network.del(&pod).unwrap();
    node.assert_clean();
}

#[test]
fn a_damaged_subnet_env_is_an_error_that_names_the_variable() {
    let node = Node::boot();
    for (from, to, named) in [
        ("FLANNEL_MTU=1450\n", "", "FLANNEL_MTU"),
        ("FLANNEL_MTU=1450", "FLANNEL_MTU", "FLANNEL_MTU"),
        ("10.244.7.1/24", "10.244.7.1", "FLANNEL_SUBNET"),
        ("10.244.0.0/16", "", "FLANNEL_NETWORK"),
    ] {
        let failure = flannel(&node, &SUBNET_ENV.replace(from, to), json!({}))
            .add(&node.pod("pod"))
            .unwrap_err();
        assert!(
            failure.code != 0 && failure.message.contains(named),
            "{failure}"
        );
    }
    node.assert_clean();
}

#[test]
fn a_delegate_that_sets_name_or_ipam_or_is_flannel_itself_is_code_7() {
    let node = Node::boot();
    for delegate in [
        json!({"name": "other"}),
        json!({"ipam": {}}),
        json!({"type": 7}),
        json!({"type": "flannel"}),
    ] {
        let network = flannel(&node, SUBNET_ENV, json!({"delegate": delegate}));
        network
            .add(&node.pod("pod"))
            .unwrap_err()
            .assert_is(7, "delegate");
    }
    node.assert_clean();
}

#[test]
fn del_removes_everything_whichever_of_flannels_files_is_lost() {
    let saved_config = "/var/lib/cni/flannel/pod";
    for damage in [
        format!("rm {SUBNET_FILE}"),
        format!("rm {saved_config}"),
        format!("rm {SUBNET_FILE} {saved_config}"),
        format!("truncate --size=0 {saved_config}"),
    ] {
        let node = Node::boot();
        let network = flannel(&node, SUBNET_ENV, json!({}));
        let pod = node.pod("pod");
        network.add(&pod).unwrap();
        node.run(&damage);
        network.del(&pod).expect(&damage);
        node.assert_clean();
    }
}

#[test]
fn check_goes_through_to_the_delegate() {
    let node = Node::boot();
    let network = flannel(&node, SUBNET_ENV, json!({"delegate": {"type": "ptp"}}));
    let pod = node.pod("pod");
    network.add(&pod).unwrap();
    network.check(&pod).unwrap();
    pod.run("ip route delete 10.244.0.0/16");
    network
        .check(&pod)
        .unwrap_err()
        .assert_is(102, "10.244.0.0/16");
}

#[test]
fn settings_inside_the_delegate_are_obeyed() {
    let node = Node::boot();
    node.write(SUBNET_FILE, SUBNET_ENV);
    let delegate = json!({"ipMasq": true, "cleat": {"backend": "iptables"}});
    let list = lists::of([json!({"type": "flannel", "delegate": delegate})]);
    node.network(list)
        .with_tools()
        .add(&node.pod("pod"))
        .unwrap();
    let rules = node.iptables();
    assert!(
        rules.iter().any(|rule| rule.ends_with("-j MASQUERADE")),
        "{rules:#?}"
    );
}
