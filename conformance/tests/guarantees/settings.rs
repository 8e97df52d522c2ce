//! The switches, in the node-wide file and in a list.

use std::path::Path;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL_DUAL, sized};
use cleat_conformance::paths::SETTINGS;
use cleat_conformance::scene::Scene;
use cleat_conformance::{at_once, file_names};
use serde_json::{Value, json};

/// One address, with these switches in the file and in each plugin of the list.
fn scene_with(file: &Value, key: &Value) -> Scene {
    let mut list = sized(SMALL_DUAL, 1);
    for plugin in list["plugins"].as_array_mut().unwrap() {
        plugin["cleat"] = key.clone();
    }
    let scene = Scene::new(list);
    if !file.is_null() {
        scene.write(SETTINGS, &file.to_string());
    }
    scene
}

/// A switch in the file and in the list's `cleat` key. Null leaves either out.
struct Case {
    file: Value,
    key: Value,
    is_on: bool,
}

fn cases(switch: &str) -> [Case; 5] {
    let on = json!({switch: true});
    let off = json!({switch: false});
    [
        Case {
            file: off.clone(),
            key: Value::Null,
            is_on: false,
        },
        Case {
            file: Value::Null,
            key: off.clone(),
            is_on: false,
        },
        Case {
            file: on.clone(),
            key: off.clone(),
            is_on: false,
        },
        Case {
            file: off.clone(),
            key: on,
            is_on: true,
        },
        Case {
            file: off,
            key: json!({"log": false}),
            is_on: false,
        },
    ]
}

#[test]
fn reclaiming_can_be_turned_off_and_the_list_wins() {
    at_once(cases("reclaim"), |Case { file, key, is_on }| {
        let scene = scene_with(&file, &key);
        let dead = scene.start("dead");
        scene.kill(&dead);
        let free = if is_on { 1 } else { 0 };
        let pods = scene.assert_room_for(free, &[]);
        scene.assert_clean_without(pods.iter().chain([&dead]));
    });
}

#[test]
fn restoring_can_be_turned_off_and_the_list_wins() {
    at_once(cases("restorePlugins"), |Case { file, key, is_on }| {
        let scene = scene_with(&file, &key);
        let dir = scene.copy_plugins("only-bridge", &["bridge"]);
        let outcome = scene.with_path(&[&dir]).try_attach(scene.pod("pod"));
        assert_eq!(scene.leased().len(), 2, "bridge's own ADD passes");
        let has_restored = file_names(&dir).len() > 1;
        assert_eq!(has_restored, is_on, "{file} and {key}");
        assert_eq!(outcome.is_ok(), is_on, "{file} and {key}");
    });
}

#[test]
fn gc_works_with_reclaiming_off() {
    let scene = scene_with(&json!({"reclaim": false}), &Value::Null);
    scene.kill(&scene.start_on("dead", 8080));
    scene.modern().gc(&[]).unwrap();
    scene.assert_clean();
}

#[test]
fn a_damaged_file_fails_add_by_name_and_never_a_del() {
    let scene = Scene::wide();
    for damage in [
        r#"{"reclaim": fal"#,
        r#"{"reclaim": "maybe"}"#,
        r#"{"backend": "pf"}"#,
        "\0\0\0\0",
    ] {
        scene.write(SETTINGS, "{}");
        let old = scene.start_on("old", 8080);
        scene.write(SETTINGS, damage);
        let new = scene.pod("new").publish(Tcp, 8081, 80);
        scene.refusal(&new).assert_is(7, SETTINGS);
        scene.assert_clean_without([&old]);
    }
}

#[test]
fn install_refuses_a_node_whose_settings_would_fail_every_add() {
    let scene = Scene::wide();
    scene.write(SETTINGS, "{");
    let reply = scene.cleat(["install", "/run/bin"]).run();
    assert!(
        !reply.status.success() && reply.stderr.contains(SETTINGS),
        "{reply:?}"
    );
    assert!(!Path::new("/run/bin").exists());
}
