//! /run has no space or no inodes left. Deleting pods is how an operator makes room.

use std::fs;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Backend, at_once, unique};

const BYTES: usize = 1024 * 1024;
const INODES: usize = 512;

fn with_small_run(backend: Backend) -> Scene {
    let scene = Scene::wide();
    scene.use_backend(backend);
    scene.run(&format!(
        "mount -o remount,size={BYTES},nr_inodes={INODES} /run"
    ));
    scene
}

fn use_up_space() {
    fs::write(unique("/run/ballast"), vec![1; BYTES + 1]).unwrap_err();
}

fn use_up_inodes() {
    for _ in 0..INODES {
        if fs::write(unique("/run/ballast"), "").is_err() {
            return;
        }
    }
    panic!("/run never fills");
}

/// Whatever one DEL frees is used up again before the next.
fn assert_each_first_del_succeeds(scene: &Scene, pods: &[Started], use_up: fn()) {
    for pod in pods {
        use_up();
        scene.del(pod);
    }
    scene.assert_clean();
}

/// Deletes the pods of `start` on each backend, with no space and with no inodes.
fn assert_del_needs_no_room(start: fn(&Scene) -> Vec<Started>) {
    for use_up in [use_up_space, use_up_inodes] {
        at_once(Backend::BOTH, |backend| {
            let scene = with_small_run(backend);
            assert_each_first_del_succeeds(&scene, &start(&scene), use_up);
        });
    }
}

/// A file can grow within its last page even on a full disk. So the pods have ever more ports, and
/// some of their records end close to the end of a page.
fn pods_with_records_of_many_sizes(scene: &Scene) -> Vec<Started> {
    let mut pods = vec![];
    let mut host_port = 10_000;
    for ports in (1..60).step_by(4) {
        let mut pod = scene.pod(&unique("pod"));
        for _ in 0..ports {
            pod = pod.publish(Tcp, host_port, 80);
            host_port += 1;
        }
        pods.push(scene.attach(pod));
    }
    pods
}

#[test]
fn del_succeeds_on_a_full_run() {
    assert_del_needs_no_room(|scene| vec![scene.start_on("a", 8080), scene.start_on("b", 8081)]);
}

#[test]
fn del_succeeds_on_a_full_run_whatever_the_size_of_the_record() {
    let scene = with_small_run(Backend::Nftables);
    let pods = pods_with_records_of_many_sizes(&scene);
    assert_each_first_del_succeeds(&scene, &pods, use_up_space);
}

#[test]
fn del_of_the_references_pod_succeeds_on_a_full_run() {
    assert_del_needs_no_room(|scene| vec![scene.with_reference().start_on("pod", 8080)]);
}

#[test]
fn del_succeeds_on_a_full_run_from_which_the_records_were_deleted() {
    assert_del_needs_no_room(|scene| {
        let pods = vec![scene.start_on("a", 8080), scene.start_on("b", 8081)];
        scene.lose_records();
        pods
    });
}
