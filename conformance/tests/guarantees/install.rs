//! `cleat install` is safe while pods start, safe to kill, and repeatable.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use cleat_conformance::lists::PLUGINS;
use cleat_conformance::{Call, Node, paths};

use crate::parallel::at_once;
use crate::scene::*;
use crate::tracer::{Tracer, at_every_step};

const OLD: &str = "an older plugin";

fn install(node: &Node, dir: &Path) -> Call {
    node.cleat(["install"]).arg(dir)
}

fn is_ours(path: &Path) -> bool {
    let is_executable =
        fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 == 0o111);
    is_executable && fs::read(path).unwrap() == fs::read(paths::cleat()).unwrap()
}

#[track_caller]
fn assert_installed(dir: &Path, others: &[&str]) {
    assert_eq!(
        file_names(dir),
        PLUGINS
            .iter()
            .chain(others)
            .map(|name| name.to_string())
            .collect()
    );
    assert!(PLUGINS.iter().all(|name| is_ours(&dir.join(name))));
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
        assert_eq!(
            ["calico", "multicall"].map(|name| fs::read_to_string(dir.join(name)).unwrap()),
            [OLD; 2]
        );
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
    assert_eq!(
        Vec::from_iter(PLUGINS.into_iter().filter(|name| !is_ours(&dir.join(name)))),
        ["flannel"]
    );
}

#[test]
fn a_killed_install_leaves_each_plugin_old_or_new_and_the_next_finishes() {
    at_every_step(|step| {
        let node = Node::boot();
        let dir = node.directory("opt");
        PLUGINS
            .iter()
            .for_each(|name| fs::write(dir.join(name), OLD).unwrap());
        let mut tracer = Tracer::killing_at(step);
        tracer.run(install(&node, &dir));
        for path in PLUGINS.map(|name| dir.join(name)) {
            assert!(
                is_ours(&path) || fs::read(&path).unwrap() == OLD.as_bytes(),
                "{}",
                path.display()
            );
        }
        install(&node, &dir).run().success();
        assert_installed(&dir, &[]);
        tracer.acted()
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
    let (scene, done) = (scene.with_path(&[&dir]), AtomicBool::new(false));
    let upgrade = |build: &Path| {
        for _ in (0..200).take_while(|_| !done.load(Ordering::SeqCst)) {
            scene
                .command(build)
                .arg("install")
                .arg(&dir)
                .run()
                .success();
        }
    };
    let churn = || {
        at_once(8000..8004, |port| {
            (0..5).for_each(|_| scene.del(&scene.start_on(&unique("pod"), port)))
        });
        done.store(true, Ordering::SeqCst);
    };
    let jobs: [&(dyn Fn() + Sync); 3] = [
        &|| upgrade(&paths::cleat()),
        &|| upgrade(&other_build),
        &churn,
    ];
    at_once(jobs, |job| job());
    scene.assert_clean();
    assert_eq!(Vec::from_iter(file_names(&dir)), PLUGINS);
}
