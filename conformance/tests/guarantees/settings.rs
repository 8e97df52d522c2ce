//! The switches, in the node-wide file and in a list.

use cleat_conformance::Protocol::Tcp;
use serde_json::{Value, json};

use crate::parallel::at_once;
use crate::scene::*;

/// One address, with these switches in the file and in each plugin of the list.
fn scene_with(file: &Value, key: &Value) -> Scene {
    let mut list = sized(SMALL_DUAL, 1);
    list["plugins"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|plugin| plugin["cleat"] = key.clone());
    let scene = Scene::new(list);
    if !file.is_null() {
        scene.write(SETTINGS, &file.to_string());
    }
    scene
}

/// The file, the list's key, and whether the switch is then on.
fn combinations(switch: &str) -> [(Value, Value, bool); 5] {
    let [on, off] = [true, false].map(|value| json!({switch: value}));
    [
        (off.clone(), Value::Null, false),
        (Value::Null, off.clone(), false),
        (on.clone(), off.clone(), false),
        (off.clone(), on, true),
        (off, json!({"log": false}), false),
    ]
}

#[test]
fn reclaiming_can_be_turned_off_and_the_list_wins() {
    at_once(combinations("reclaim"), |(file, key, is_on)| {
        let scene = scene_with(&file, &key);
        let dead = scene.start("dead");
        scene.kill(&dead);
        let pods = scene.assert_room_for(usize::from(is_on), &[]);
        scene.assert_clean_without(pods.iter().chain([&dead]));
    });
}

#[test]
fn restoring_can_be_turned_off_and_the_list_wins() {
    at_once(combinations("restorePlugins"), |(file, key, is_on)| {
        let scene = scene_with(&file, &key);
        let dir = scene.copy_plugins("only-bridge", &["bridge"]);
        let outcome = scene.with_path(&[&dir]).try_attach(scene.pod("pod"));
        assert_eq!(scene.leased().len(), 2, "bridge's own ADD passes");
        assert_eq!(
            (outcome.is_ok(), file_names(&dir).len() > 1),
            (is_on, is_on),
            "{file} and {key}"
        );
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
        scene
            .try_attach(scene.pod("new").publish(Tcp, 8081, 80))
            .unwrap_err()
            .assert_is(7, SETTINGS);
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
    assert!(!std::path::Path::new("/run/bin").exists());
}
