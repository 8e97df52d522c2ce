//! What the doctor finds in lists and plugin directories.

use std::fs;

use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::paths::{LIST, SETTINGS};
use cleat_conformance::{Protocol::Tcp, flannel, paths};
use serde_json::{Value, json};

use crate::scene::Scene;

/// The usual list, with these keys changed in its bridge.
fn with_bridge(patch: Value) -> Value {
    lists::of([lists::bridge(V4).with(patch), lists::portmap()])
}

#[test]
fn a_healthy_node_gets_three_lines_and_is_not_changed() {
    let scene = Scene::of(lists::bridged(DUAL));
    scene.assert_healthy();
    assert!(scene.link("cni0").is_null());
    assert!(!fs::exists("/var/lib/cni").unwrap());
    scene
        .network
        .start(&scene.pod("web").publish(Tcp, 8080, 80));
    let report = scene.cli("doctor").success().stdout;
    assert!(report.contains("Not checked: the way beyond the node"));
    let _outside = scene.outside();
    assert_eq!(scene.cli("doctor").success().stdout.lines().count(), 3);
}

#[test]
fn no_shipped_list_raises_an_alarm() {
    let fixtures = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures"))
        .unwrap()
        .flatten();
    let lists: Vec<_> = fixtures
        .filter(|file| file.path().extension().unwrap() == "conflist")
        .collect();
    assert!(lists.len() > 10);
    for file in lists {
        let scene = Scene::of(serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap());
        flannel::lease(&scene, "10.2.1.1/24");
        scene.script(
            &scene.plugin_dir().join("calico"),
            r#"echo '{"supportedVersions":["0.3.1"]}'"#,
        );
        scene.assert_healthy();
        if file.file_name() != "canal.conflist" {
            scene
                .network
                .add(&scene.pod("web").publish(Tcp, 8080, 80))
                .unwrap();
            scene.assert_healthy();
        }
    }
}

#[test]
fn a_list_that_the_runtime_cannot_parse_is_named_with_the_place() {
    let scene = Scene::bridged();
    let list = lists::bridged(V4).to_string();
    for (contents, cause) in [
        (
            "{\n  \"name\": \"a\",\n  \"plugins\": [],\n}".into(),
            "line 4 column 1",
        ),
        (String::new(), "line 1 column 0"),
        (format!("\u{feff}{list}"), "byte order mark"),
        (list.replace("plugins", "Plugins"), "write \"plugins\""),
        (list.replace("\"1.0.0\"", "null"), "\"cniVersion\" is null"),
        (
            lists::single(lists::bridge(V4)).to_string(),
            "name the file .conf",
        ),
    ] {
        scene.write(LIST, &contents);
        scene.assert_finds("list-syntax", &[LIST, cause]);
    }
}

#[test]
fn a_config_that_a_plugin_would_refuse_is_named_with_its_key() {
    let mut scene = Scene::bridged();
    for (list, key) in [
        (lists::bridged("10.1.0.7/24"), "ipam.ranges[0][0].subnet"),
        (with_bridge(json!({"mtu": "big"})), "mtu"),
        (with_bridge(json!({"cleat": {"reclaim": 3}})), "reclaim"),
        (
            lists::of([
                lists::bridge(V4),
                json!({"type": "bandwidth", "ingressRate": 8000}),
            ]),
            "ingressBurst",
        ),
    ] {
        scene.relist(list);
        scene.assert_finds("list-config", &[LIST, key]);
    }
}

#[test]
fn a_missing_list_a_missing_subnet_and_damaged_settings_are_named() {
    let scene = Scene::flannel();
    scene.write(SETTINGS, "{\"reclaim\": ");
    scene.assert_finds("settings", &[SETTINGS, "line 1"]);
    scene.run("rm /etc/cni/cleat.json /run/flannel/subnet.env");
    scene.assert_finds("not-ready", &["flanneld has not started"]);
    fs::remove_file(LIST).unwrap();
    scene.assert_finds("no-list", &["/etc/cni/net.d"]);
}

#[test]
fn a_list_that_shadows_another_is_named_unless_runtimes_ask_for_that_one_by_name() {
    let scene = Scene::bridged();
    let later = "/etc/cni/net.d/20 it's.conflist";
    let other = |bridge: &str| {
        lists::of([lists::bridge("10.9.0.0/24").with(json!({"bridge": bridge}))])
            .with(json!({"name": "other"}))
    };
    scene.write(later, &other("cni-podman1").to_string());
    scene.assert_healthy();
    scene.write(later, &other("br1").to_string());
    let finding = scene.assert_finds("shadowed-list", &[&format!("{LIST} shadows {later}")]);
    scene.assert_mended_by_hand(&finding, "mv ");
}

#[test]
fn a_missing_plugin_is_named_and_restored() {
    let scene = Scene::bridged();
    for name in ["portmap", "host-local"] {
        fs::remove_file(scene.plugin_dir().join(name)).unwrap();
    }
    scene.assert_finds(
        "missing-plugin",
        &[
            "\"portmap\"",
            "plugins[1]",
            "cleat install /var/lib/conformance/bin",
        ],
    );
    scene.assert_fixes();
    assert!(scene.plugin_dir().join("portmap").exists());
}

#[test]
fn another_vendors_plugin_that_is_missing_too_old_or_broken_is_named() {
    let scene = Scene::of(lists::of([lists::bridge(V4), json!({"type": "portmpa"})]));
    let file = scene.plugin_dir().join("portmpa");
    let finding = scene.assert_finds("missing-plugin", &["did you mean \"portmap\""]);
    assert_eq!(finding["fixable"], false);
    scene.script(&file, r#"echo '{"supportedVersions":["0.3.1","0.4.0"]}'"#);
    scene.assert_finds("old-plugin", &["cniVersion 1.0.0", "0.3.1, 0.4.0"]);
    scene.script(&file, "exec sleep 600");
    assert!(scene.cli("doctor").stdout.contains("no answer to VERSION"));
    scene.run(&format!("chmod 644 {}", file.display()));
    scene.assert_finds("broken-plugin", &["chmod 755"]);
}

#[test]
fn a_plugin_that_another_installer_replaced_is_named() {
    let scene = Scene::bridged();
    let portmap = paths::reference_dir().join("portmap");
    let file = scene.plugin_dir().join("portmap");
    scene.install_program(&portmap, &file);
    scene.assert_finds(
        "foreign-plugin",
        &["bin/portmap", "CNI portmap plugin", "cleat install"],
    );
    scene.script(
        &file,
        r#"echo 'CNI portmap plugin v1.9.1+cleat.0.0.9' >&2; echo '{"supportedVersions":["1.0.0"]}'"#,
    );
    scene.assert_finds("old-plugin", &["0.0.9", "cleat install"]);
}

#[test]
fn a_misspelt_key_gets_a_suggestion_at_any_depth() {
    let mut scene = Scene::flannel();
    let route = json!({"ipam": {"routes": [{"dst": "10.9.0.0/16", "prioirty": 5}]}});
    for (list, meant) in [
        (
            with_bridge(json!({"ipMasq": null, "ipMask": true})),
            "plugins[0].ipMasq",
        ),
        (
            with_bridge(json!({"ipam": {"ranges": [[{"subnet": V4, "range_start": "10.1.0.9"}]]}})),
            "ipam.ranges[0][0].rangeStart",
        ),
        (with_bridge(route), "ipam.routes[0].priority"),
        (
            lists::of([json!({"type": "portmap", "capabilities": {"portMapping": true}})]),
            "capabilities.portMappings",
        ),
        (
            lists::of([json!({"type": "flannel", "delegate": {"hairpinMod": true}})]),
            "delegate.hairpinMode",
        ),
    ] {
        scene.relist(list);
        scene.finding("misspelt-key", &["did you mean", meant]);
    }
    scene.relist(with_bridge(
        json!({"mtu": 1450, "IPMASQ": true, "addIf": "eth0"}),
    ));
    scene.assert_healthy();
    scene.write(SETTINGS, r#"{"reclam": false}"#);
    scene.assert_finds("misspelt-key", &["cleat.json", "\"reclaim\""]);
}

#[test]
fn ranges_that_overlap_each_other_are_named() {
    let scene = Scene::bridged();
    let podman = lists::of([lists::bridge("10.1.0.0/16").with(json!({"bridge": "cni-podman0"}))]);
    scene.write(
        "/etc/cni/net.d/87-podman.conflist",
        &podman.with(json!({"name": "podman"})).to_string(),
    );
    scene.assert_finds("range-overlap", &["testnet and podman", V4, "10.1.0.0/16"]);
}

#[test]
fn a_route_overlaps_a_range_only_if_one_takes_addresses_from_the_other() {
    let scene = Scene::bridged();
    let _outside = scene.outside();
    let _web = scene.start("web");
    scene.run("ip route add 10.0.0.0/8 via 192.0.2.1");
    scene.assert_healthy();
    scene.run("ip route add 10.1.0.128/25 via 192.0.2.1");
    let finding = scene.assert_finds(
        "route-overlap",
        &["10.1.0.128/25 via 192.0.2.1 dev uplink", "default/web"],
    );
    scene.assert_mended_by_hand(&finding, "ip route del");
    scene.run("ip address add 10.1.9.9/16 dev uplink");
    scene.assert_finds("route-overlap", &["10.1.0.0/16 dev uplink"]);
}

fn fingerprint(scene: &Scene) -> String {
    let report = scene.cli("doctor --json").json();
    report["fingerprint"].as_str().unwrap().to_owned()
}

#[test]
fn the_fingerprint_differs_with_the_config_and_not_with_the_nodes_subnet() {
    let mut scene = Scene::flannel();

    let first = fingerprint(&scene);
    flannel::lease(&scene, "10.2.44.1/24");
    assert_eq!(fingerprint(&scene), first);
    scene.run("sed -i s/1450/1400/ /run/flannel/subnet.env");
    assert_ne!(fingerprint(&scene), first);

    scene.relist(lists::bridged(V4));
    let first = fingerprint(&scene);
    let respelt = format!("{:#}", lists::bridged("10.7.0.0/24"))
        .replace("ipMasq", "IPMASQ")
        .replace('\n', "\r\n");
    scene.write(LIST, &respelt);
    assert_eq!(fingerprint(&scene), first);
    let report = scene.cli("doctor").stdout;
    assert!(report.contains(&format!("fingerprint: {first}")));
    scene.relist(with_bridge(json!({"ipMasq": false})));
    assert_ne!(fingerprint(&scene), first);
}

#[test]
fn multus_shadows_the_list_that_it_delegates_to_on_purpose() {
    let scene = Scene::bridged();
    scene.write(
        "/etc/cni/net.d/00-multus.conf",
        &lists::single(json!({"type": "multus-shim", "name": "multus"})).to_string(),
    );
    scene.script(
        &scene.plugin_dir().join("multus-shim"),
        r#"echo '{"supportedVersions":["1.0.0"]}'"#,
    );
    scene.assert_healthy();
}
