//! Bad input, failed ADDs, STATUS, and the devices of buses.

use std::fs;
use std::os::unix::fs::symlink;

use cleat_conformance::configs;
use cleat_conformance::lists::{self, Patch};
use serde_json::json;

use super::site::{CARD, Site, V4};

#[test]
fn a_refused_or_failed_add_leaves_the_card_as_it_was() {
    let site = Site::new();
    site.run("ip link add br0 type bridge");
    let by = |key: &str, value| json!({"device": null, key: value});
    let bad_route = json!({"ipam": {"routes": [{"dst": "10.8.0.0/16", "gw": "10.9.0.1"}]}});
    let cases = [
        (json!({"device": null}), "device: missing"),
        (json!({"device": 7}), "device"),
        (json!({"device": "eth9"}), "device: the node has no link"),
        (json!({"device": "br0"}), "can be moved"),
        (by("hwaddr", "02:00:0"), "is no hardware address"),
        (by("kernelpath", "/sys/class/net"), "below /sys/devices/"),
        (by("pciBusID", "../devices"), "has no PCI device"),
        (bad_route, "ipam.routes[0]"),
    ];
    let pod = site.pod("pod");
    for (keys, message) in cases {
        let network = site.network(keys);
        network.add(&pod).unwrap_err().assert_is(7, message);
        site.assert_restored();
        network.del(&pod).unwrap();
    }
    assert!(site.link("br0")["ifalias"].is_null());

    // This version cannot express a result without an address.
    let old = lists::of([json!({"type": "host-device", "device": CARD})]).at_version("0.2.0");
    let network = site.list(old);
    assert_eq!(network.add(&pod).unwrap_err().code, 1);
    site.assert_restored();
}

#[test]
fn a_pods_host_link_is_no_card() {
    let site = Site::new();
    let routed = lists::of([lists::ptp("10.1.0.0/24")]).with(json!({"name": "routed"}));
    let routed = site.list(routed);
    let added = routed.add(&site.pod("first")).unwrap();
    let network = site.network(json!({"device": added.host_link()}));
    let refusal = network.add(&site.pod("second")).unwrap_err();
    refusal.assert_is(7, "leads to a pod");
}

#[test]
fn status_fails_only_for_a_card_that_neither_the_node_nor_a_pod_has() {
    let site = Site::new();
    let status = |keys| {
        let network = site.network(keys);
        let list = network.list().clone().at_version("1.1.0");
        network.with_list(list).status()
    };
    let roomy = json!({"ipam": lists::host_local(V4)});
    let network = site.network(roomy.clone());
    status(roomy.clone()).unwrap();
    let pod = site.pod("pod");
    for runtime in [network.clone(), network.with_reference()] {
        runtime.add(&pod).unwrap();
        status(roomy.clone()).unwrap();
        runtime.del(&pod).unwrap();
    }
    let missing = status(json!({"device": "eth9"})).unwrap_err();
    missing.assert_is(50, "the node has no link");
    let unnamed = json!({"device": null});
    status(unnamed.clone()).unwrap_err().assert_is(7, "missing");
    status(unnamed.with(json!({"capabilities": {"deviceID": true}}))).unwrap();
}

/// QEMU has no card on the auxiliary bus, so a directory stands in for /sys/bus.
#[test]
fn a_runtimes_device_id_may_be_on_the_auxiliary_bus() {
    let site = Site::new();
    let buses = site.directory("buses");
    let device = site.directory("mlx5_core.sf.2");
    site.directory(&format!("mlx5_core.sf.2/net/{CARD}"));
    let bus = site.directory("buses/auxiliary/devices");
    symlink(device, bus.join("mlx5_core.sf.2")).unwrap();
    let keys = json!({"device": null, "pciBusID": "replaced", "capabilities": {"deviceID": true}});
    let network = site.network(keys).with_mount(&buses, "/sys/bus");

    let pod = site.pod("pod");
    let unknown = pod.with_capability("deviceID", "mlx5_core.sf.3".into());
    let refusal = network.add(&unknown).unwrap_err();
    refusal.assert_is(
        7,
        "runtimeConfig.deviceID: the node has no PCI or auxiliary",
    );
    let given = pod.with_capability("deviceID", "mlx5_core.sf.2".into());
    network.add(&given).unwrap();
    pod.assert_reaches("10.2.0.1", 80, &site.router);
    network.del(&pod).unwrap();
    site.assert_restored();
}

/// No link shows such a pod's address, which is no sign of its death.
#[test]
fn a_card_that_a_program_drives_gets_only_an_address_which_its_pod_keeps() {
    let site = Site::new();
    let device = site.directory("buses/pci/devices/0000:3b:02.1");
    symlink(site.directory("vfio-pci"), device.join("driver")).unwrap();
    site.write(device.join("class"), "0x020000\n");
    // Other tests' pods can be seen, and must not hold the address.
    let ipam = configs::ipam(&configs::each_family()[0], 1);
    let network = site.network(json!({"pciBusID": "0000:3b:02.1", "ipam": ipam}));
    let network = network.with_mount(&site.directory("buses"), "/sys/bus");
    let modern = network.with_list(network.list().clone().at_version("1.1.0"));
    let pod = site.pod("pod");
    let rival = site.pod("rival");

    let theirs = network.with_reference().add(&pod).unwrap();
    modern.gc(&[]).unwrap();
    assert_eq!(network.add(&rival).unwrap_err().code, 101);
    network.check(&pod).unwrap();
    network.del(&pod).unwrap();

    let ours = network.add(&pod).unwrap();
    assert_eq!(ours.cidrs(), theirs.cidrs());
    let interface = json!({"name": "net1", "sandbox": pod.netns()});
    assert_eq!(ours["interfaces"], json!([interface]));
    network.add(&pod).unwrap_err().assert_is(100, "exists");
    fs::remove_dir_all("/var/lib/cni").unwrap();
    assert_eq!(network.add(&rival).unwrap_err().code, 101);
    network.check(&pod).unwrap();
    site.kill(&pod);
    network.add(&rival).unwrap();
    network.del(&rival).unwrap();
    site.assert_restored();
}
