//! Bad values and misspelt names of the keys, as ADD and the doctor meet them.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::paths::LIST;
use cleat_conformance::scene::Scene;
use serde_json::{Value, json};

/// A list in which the plugin of this name has these keys.
fn list_with(name: &str, keys: &Value) -> Value {
    let first = if name == "ptp" {
        lists::ptp(V4)
    } else {
        lists::bridge(V4)
    };
    let firewall = json!({"type": "firewall", "ingressPolicy": "same-bridge"});
    let mut plugins = [first, lists::portmap(), firewall];
    for plugin in &mut plugins {
        if plugin["type"] == name {
            *plugin = plugin.clone().with(keys.clone());
        }
    }
    lists::of(plugins)
}

fn doctors_report(scene: &Scene, list: &Value) -> String {
    scene.write(LIST, &list.to_string());
    scene.cleat(["doctor"]).run().stdout
}

#[test]
fn a_bad_value_is_code_7_with_its_key_and_the_doctor_names_it() {
    let too_many: Vec<String> = (0..257).map(|n| format!("fd01:{n:x}::/32")).collect();
    let cases = [
        ("bridge", "mtuFromUplink", json!("yes"), "boolean"),
        (
            "bridge",
            "ipMasqExclude",
            json!(["10.0.0.1"]),
            "write it like",
        ),
        ("ptp", "ipMasqExclude", json!("10.0.0.0/8"), "write it like"),
        ("ptp", "ipMasqExclude", json!(too_many), "merge them"),
        ("bridge", "groupFwdMask", json!(16385), "use 16384"),
        ("bridge", "groupFwdMask", json!(65536), "0 to 65535"),
        ("bridge", "groupFwdMask", json!("0x4000"), "like 16384"),
        ("bridge", "acceptRA", json!(0), "boolean"),
        ("portmap", "sourceRanges", json!(""), "write it like"),
        (
            "portmap",
            "sourceRanges",
            json!(["10.0.0.0/33"]),
            "write it like",
        ),
        ("portmap", "sourceRanges", json!(too_many), "merge them"),
        ("firewall", "allowHostPorts", json!("true"), "boolean"),
    ];
    let scene = Scene::wide();
    for (plugin, key, value, remedy) in cases {
        let list = list_with(plugin, &json!({key: value}));
        let runtime = scene.with_list(list.clone());
        let pod = scene.pod("pod").publish(Tcp, 8080, 80);
        let failure = runtime.refusal(&pod);
        failure.assert_is(7, key);
        failure.assert_is(7, remedy);
        runtime.del(&pod);
        let report = doctors_report(&scene, &list);
        assert!(
            report.contains(key) && report.contains("refuses"),
            "{report}"
        );
    }
    scene.assert_clean();
}

#[test]
fn the_doctor_knows_the_keys_spelling() {
    let scene = Scene::wide();
    for (plugin, typo, key) in [
        ("bridge", "mtuFromUplnk", "mtuFromUplink"),
        ("ptp", "ipMasqExcludes", "ipMasqExclude"),
        ("bridge", "groupFwMask", "groupFwdMask"),
        ("bridge", "accept_ra", "acceptRA"),
        ("portmap", "sourceRange", "sourceRanges"),
        ("firewall", "allowHostPort", "allowHostPorts"),
    ] {
        let report = doctors_report(&scene, &list_with(plugin, &json!({typo: true})));
        assert!(
            report.contains(&format!("did you mean \"{key}\"")),
            "{report}"
        );
    }
}

#[test]
fn a_node_whose_list_has_every_key_is_healthy() {
    let bridge = lists::bridge(DUAL).with(json!({
        "mtuFromUplink": true, "ipMasqExclude": ["::/0"], "groupFwdMask": 16384, "acceptRA": false,
    }));
    let portmap = lists::portmap().with(json!({"sourceRanges": ["203.0.113.0/24"]}));
    let firewall = json!({"type": "firewall", "ingressPolicy": "isolated", "allowHostPorts": true});
    let scene = Scene::new(lists::of([bridge, portmap, firewall]));
    let _outside = scene.outside();
    scene.write(LIST, &scene.network.list().to_string());
    let pod = scene.start_on("pod", 8080);
    let report = scene.cleat(["doctor", "--probe"]).run().success().stdout;
    assert!(report.ends_with("Healthy.\n"), "{report}");
    scene.assert_clean_without([&pod]);
}
