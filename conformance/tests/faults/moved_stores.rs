//! A store that a node with another identity takes over: a stateless image after its reboot, a
//! second machine, or a container after its restart.

use cleat_conformance::allocator::Allocator;
use cleat_conformance::configs::SMALL;
use cleat_conformance::disk::{Disk, MACHINE, OTHER_MACHINE};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Node, Running, eventually};

/// Puts FUSE between the node and its store, for as long as the returned program runs.
fn reach_store_through_fuse(scene: &Scene) -> Running {
    let bindfs = scene.command("bindfs");
    let running = bindfs.args(["-f", "/var/lib/cni", "/var/lib/cni"]).spawn();
    eventually("bindfs has mounted the store", || {
        scene.run("stat -f -c %T /var/lib/cni").starts_with("fuse")
    });
    running
}

/// Ends a node, whose pods nothing else may hold, and waits until its namespace is destroyed.
fn stop(scene: Scene) {
    let watcher = Node::another("watcher");
    watcher.run(&format!(
        "ip link add uplink type veth peer name uplink-watcher netns {}",
        scene.netns()
    ));
    drop(scene);
    watcher.await_removal("uplink");
}

#[test]
fn a_reboot_with_a_new_machine_id_frees_a_local_store() {
    let disk = Disk::new();
    let before = disk.boot(MACHINE, 1);
    before.assert_room_for(SMALL, &[]);
    stop(before);
    let after = disk.boot(OTHER_MACHINE, 2);
    let pods = after.assert_room_for(SMALL, &[]);
    after.assert_clean_without(&pods);
}

#[test]
fn host_local_alone_frees_a_local_store_after_a_reboot_with_a_new_machine_id() {
    let disk = Disk::new();
    let before = disk.boot(MACHINE, 1);
    Allocator::of_subnets(&before, disk.subnets(), 1).add(&before.pod("old"));
    stop(before);
    let after = disk.boot(OTHER_MACHINE, 2);
    Allocator::of_subnets(&after, disk.subnets(), 1).add(&after.pod("new"));
}

#[test]
fn a_store_that_is_not_local_keeps_another_machines_leases() {
    let disk = Disk::new();
    let first = disk.boot(MACHINE, 1);
    let _first_mount = reach_store_through_fuse(&first);
    let pods = first.start_many("pod", 2);
    let second = disk.boot(OTHER_MACHINE, 2);
    let _second_mount = reach_store_through_fuse(&second);
    second.assert_room_for(SMALL - pods.len(), &[]);
    second.modern().gc(&[]).unwrap();
    second.assert_room_for(0, &[]);
}

#[test]
fn a_container_that_restarts_with_its_store_gets_its_range_back() {
    let disk = Disk::new();
    let before = disk.boot(MACHINE, 1);
    before.assert_room_for(SMALL, &[]);
    stop(before);
    let after = disk.boot(MACHINE, 1);
    let pods = after.assert_room_for(SMALL, &[]);
    after.assert_clean_without(&pods);
}

#[test]
fn a_container_whose_old_namespace_still_exists_does_not_get_its_range_back() {
    let disk = Disk::new();
    let before = disk.boot(MACHINE, 1);
    let pods = before.assert_room_for(SMALL, &[]);
    let after = disk.boot(MACHINE, 1);
    after.assert_room_for(0, &[]);
    before.assert_working(&pods);
}
