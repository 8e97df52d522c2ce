//! The list's first plugin is enough: it restores the suite's chained plugins beside itself.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, SMALL_DUAL, WIDE};
use cleat_conformance::lists::RESTORED;
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::Scene;
use cleat_conformance::{at_once, file_names, lists, unique};
use serde_json::json;

use cleat_conformance::tracer::{Tracer, at_every_step};

fn only_bridge() -> (Scene, PathBuf) {
    let scene = Scene::small(SMALL_DUAL);
    let dir = scene.copy_plugins("only-bridge", &["bridge"]);
    (scene.with_path(&[&dir]), dir)
}

#[track_caller]
fn assert_restored(dir: &Path) {
    let mut expected = BTreeSet::from(RESTORED.map(String::from));
    expected.insert("bridge".into());
    assert_eq!(file_names(dir), expected);
    for name in RESTORED {
        assert_whole_copy(dir, name);
    }
}

#[track_caller]
fn assert_whole_copy(dir: &Path, name: &str) {
    let copy = dir.join(name);
    let original = dir.join("bridge");
    let file = fs::symlink_metadata(&copy).unwrap();
    assert!(file.is_file(), "{name}: {file:?}");
    assert_eq!(file.mode() & 0o777, 0o755, "{name}: {file:?}");
    let original_inode = fs::metadata(&original).unwrap().ino();
    assert_ne!(file.ino(), original_inode, "{name} is a link");
    let is_same = fs::read(&copy).unwrap() == fs::read(&original).unwrap();
    assert!(is_same, "{name} differs");
}

/// The list's first plugin, run by itself, must pass.
fn add_bridge(scene: &Scene, name: &str) {
    let add = scene.network.step("ADD", 0, &scene.pod(name), None);
    add.unwrap().run().success();
}

#[test]
fn bridge_alone_runs_a_list_with_host_local_and_portmap_and_says_what_it_restored() {
    let (scene, dir) = only_bridge();
    let outside = scene.outside();
    let pod = scene.start_on("pod", 8080);
    assert_published(&outside, 8080, "pod");
    assert_restored(&dir);
    let said = scene.network.stderr();
    assert!(RESTORED.iter().all(|name| said.contains(name)), "{said}");
    scene.assert_clean_without([&pod]);
    assert_eq!(
        scene.network.stderr(),
        said,
        "later calls have nothing to say"
    );
}

#[test]
fn every_verb_restores_even_if_the_call_fails() {
    let (scene, dir) = only_bridge();
    let pod = scene.pod("pod");
    for verb in ["CHECK", "DEL", "GC", "STATUS", "VERSION"] {
        scene.modern().step(verb, 0, &pod, None).unwrap().run();
        assert!(dir.join("portmap").exists(), "{verb} restored nothing");
        assert_restored(&dir);
        for name in RESTORED {
            fs::remove_file(dir.join(name)).unwrap();
        }
    }
}

#[test]
fn loopback_restores_too_since_runtimes_call_it_for_every_pod() {
    let scene = Scene::new(lists::of([json!({"type": "loopback"})]));
    let dir = scene.copy_plugins("only-loopback", &["loopback"]);
    let network = scene.network.with_path(&[&dir]);
    network.add(&scene.pod("pod").with_ifname("lo")).unwrap();
    assert_eq!(Vec::from_iter(file_names(&dir)), RESTORED);
}

#[test]
fn many_first_adds_at_once_all_find_their_plugins() {
    let (scene, dir) = only_bridge();
    let scene = scene.with_list(lists::bridged(WIDE));
    let pods = at_once(8000..8016, |port| scene.start_on(&unique("pod"), port));
    assert_restored(&dir);
    scene.assert_working(&pods);
}

#[test]
fn a_killed_restore_leaves_no_part_of_a_plugin() {
    at_every_step(|step| {
        let (scene, dir) = only_bridge();
        let status = scene.modern().call("STATUS", 0, json!({})).unwrap();
        let mut tracer = Tracer::killing_at(step);
        let reply = tracer.run(status.clone());
        tracer.assert_killed_or_passed(reply.outcome());
        for name in RESTORED {
            if dir.join(name).exists() {
                assert_whole_copy(&dir, name);
            }
        }
        status.run().success();
        assert_restored(&dir);
        tracer.acted()
    });
}

#[test]
fn a_file_is_never_replaced() {
    let (scene, dir) = only_bridge();
    scene.script(&dir.join("portmap"), "exit 0");
    fs::write(dir.join("tuning"), "").unwrap();
    symlink("portmap", dir.join("firewall")).unwrap();
    add_bridge(&scene, "pod");
    let portmap = fs::read(dir.join("portmap")).unwrap();
    assert!(portmap.starts_with(b"#!/bin/sh"));
    assert!(fs::read(dir.join("tuning")).unwrap().is_empty());
    assert!(dir.join("firewall").is_symlink());
    assert_whole_copy(&dir, "bandwidth");
}

#[test]
fn a_plugin_found_elsewhere_on_the_path_is_not_shadowed_and_other_directories_are_not_written() {
    let (scene, dir) = only_bridge();
    let earlier = scene.directory("earlier");
    let later = scene.directory("later");
    scene.script(&later.join("portmap"), "exit 0");
    add_bridge(&scene.with_path(&[&earlier, &dir, &later]), "pod");
    assert!(!dir.join("portmap").exists());
    assert_whole_copy(&dir, "tuning");
    assert!(file_names(&earlier).is_empty());
    assert_eq!(file_names(&later).len(), 1);
}

#[test]
fn nothing_is_restored_into_a_directory_that_is_not_on_the_path() {
    let (scene, dir) = only_bridge();
    let on_path = scene.directory("on-path");
    let add = scene
        .network
        .step("ADD", 0, &scene.pod("pod"), None)
        .unwrap();
    add.env("CNI_PATH", &on_path).run().success();
    assert_eq!(file_names(&dir).len(), 1);
    assert!(file_names(&on_path).is_empty());
}

#[test]
fn nothing_is_restored_into_a_directory_that_others_can_write() {
    let (scene, dir) = only_bridge();
    for mode in ["777", "1777", "775"] {
        scene.run(&format!("chown :65534 {}", dir.display()));
        scene.run(&format!("chmod {mode} {}", dir.display()));
        add_bridge(&scene, &unique("pod"));
        assert_eq!(file_names(&dir).len(), 1, "with mode {mode}");
    }
}

#[test]
fn a_read_only_directory_fails_the_list_but_leaks_nothing() {
    let (scene, dir) = only_bridge();
    scene.run(&format!("mount --bind -o ro {0} {0}", dir.display()));
    for _ in 0..2 * SMALL {
        let pod = scene.pod(&unique("retry")).publish(Tcp, 8080, 80);
        assert_eq!(scene.network.add(&pod).unwrap_err().plugin, "portmap");
        scene.kill(&pod);
    }
    let bridge_only = lists::of([scene.network.list()["plugins"][0].clone()]);
    scene.with_list(bridge_only).assert_room_for(SMALL, &[]);
}

#[test]
fn a_full_directory_is_left_as_it_was() {
    let scene = Scene::small(SMALL_DUAL);
    let dir = scene.directory("tight");
    let bridge = fs::metadata(scene.plugin_dir().join("bridge")).unwrap();
    // There is room for one plugin and a half.
    let options = format!("size={},mode=755", bridge.len() * 3 / 2);
    scene.run(&format!(
        "mount -t tmpfs -o {options} tight {}",
        dir.display()
    ));
    scene.copy_plugins("tight", &["bridge"]);
    add_bridge(&scene.with_path(&[&dir]), "pod");
    assert_eq!(file_names(&dir).len(), 1);
}
