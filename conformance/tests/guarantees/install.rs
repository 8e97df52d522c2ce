//! `cleat install` is safe while pods start, safe to kill, and repeatable.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cleat_conformance::lists::PLUGINS;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Call, Node, at_once, file_names, paths, unique};

use cleat_conformance::tracer::{Tracer, at_every_step};

const OLD: &str = "an older plugin";

fn install(node: &Node, dir: &Path) -> Call {
    node.cleat(["install"]).arg(dir)
}

fn is_ours(path: &Path) -> bool {
    let Ok(file) = fs::symlink_metadata(path) else {
        return false;
    };
    let is_executable = file.is_file() && file.mode() & 0o111 == 0o111;
    is_executable && fs::read(path).unwrap() == fs::read(paths::cleat()).unwrap()
}

#[track_caller]
fn assert_installed(dir: &Path, others: &[&str]) {
    let names = PLUGINS.iter().chain(others);
    let expected = names.map(|name| name.to_string()).collect();
    assert_eq!(file_names(dir), expected);
    for name in PLUGINS {
        assert!(is_ours(&dir.join(name)), "{name} is not ours");
    }
}

#[test]
fn install_is_repeatable_and_replaces_only_the_suites_names() {
    let node = Node::boot();
    let dir = node.directory("opt");
    for name in ["bridge", "calico", "multicall"] {
        fs::write(dir.join(name), OLD).unwrap();
    }
    symlink("multicall", dir.join("portmap")).unwrap();
    fs::hard_link(dir.join("multicall"), dir.join("tuning")).unwrap();
    for _ in 0..2 {
        install(&node, &dir).run().success();
        assert_installed(&dir, &["calico", "multicall"]);
        for name in ["calico", "multicall"] {
            assert_eq!(fs::read_to_string(dir.join(name)).unwrap(), OLD);
        }
    }
}

#[test]
fn another_installers_copy_onto_one_name_leaves_the_rest() {
    let node = Node::boot();
    let dir = node.directory("opt");
    install(&node, &dir).run().success();
    node.command("cp")
        .arg("-f")
        .args([paths::tool("true"), dir.join("flannel")])
        .run()
        .success();
    for name in PLUGINS {
        assert_eq!(is_ours(&dir.join(name)), name != "flannel", "{name}");
    }
}

#[test]
fn a_killed_install_leaves_each_plugin_old_or_new_and_the_next_finishes() {
    at_every_step(|step| {
        let node = Node::boot();
        let dir = node.directory("opt");
        for name in PLUGINS {
            fs::write(dir.join(name), OLD).unwrap();
        }
        let mut tracer = Tracer::killing_at(step);
        let reply = tracer.run(install(&node, &dir));
        assert!(tracer.acted() || reply.status.success(), "{reply:?}");
        for name in PLUGINS {
            let path = dir.join(name);
            let is_old = fs::read(&path).unwrap() == OLD.as_bytes();
            assert!(is_old || is_ours(&path), "{name} is neither old nor new");
        }
        install(&node, &dir).run().success();
        assert_installed(&dir, &[]);
        tracer.acted()
    });
}

/// Installs `build` at least once, and then again until `done`.
fn keep_installing(node: &Node, build: &Path, dir: &Path, done: &AtomicBool) {
    // This bound ends the loop if the pods fail, and so never set `done`.
    const MOST_INSTALLS: usize = 200;
    for _ in 0..MOST_INSTALLS {
        node.command(build).arg("install").arg(dir).run().success();
        if done.load(Ordering::SeqCst) {
            return;
        }
    }
}

/// On each of a few host ports at once, starts and stops a few pods in turn.
fn start_and_stop_pods(scene: &Scene) {
    at_once(8000..8004, |port| {
        for _ in 0..5 {
            scene.del(&scene.start_on(&unique("pod"), port));
        }
    });
}

#[test]
fn pods_start_and_stop_while_two_installers_upgrade_the_plugins() {
    let scene = Scene::wide();
    let dir = scene.directory("opt");
    install(&scene, &dir).run().success();
    // A longer file that still runs, so that no install can find its work already done.
    let other_build = scene.directory("other-build").join("cleat");
    scene.install_program(&paths::cleat(), &other_build);
    scene
        .command("truncate")
        .args(["-s", "+1"])
        .arg(&other_build)
        .run()
        .success();
    let scene = scene.with_path(&[&dir]);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| keep_installing(&scene, &paths::cleat(), &dir, &done));
        scope.spawn(|| keep_installing(&scene, &other_build, &dir, &done));
        start_and_stop_pods(&scene);
        done.store(true, Ordering::SeqCst);
    });
    scene.assert_clean();
    assert_eq!(Vec::from_iter(file_names(&dir)), PLUGINS);
}
