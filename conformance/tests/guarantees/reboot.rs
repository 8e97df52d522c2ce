//! A store outlives its node. Here a second node takes over the disk, with the IDs that the kernel
//! and /etc would then show. The first node stays, so nothing but those IDs can prove a pod dead.

use std::path::PathBuf;
use std::{env, fs, process};

use cleat_conformance::{Node, at_once, unique};

use crate::allocator::Allocator;
use crate::configs::{SMALL, SMALL_DUAL, WIDE, sized};
use crate::scene::Scene;

const MACHINE: Option<&str> = Some("11111111111111111111111111111111");
const OTHER_MACHINE: Option<&str> = Some("22222222222222222222222222222222");

/// A directory that each node mounts at /var/lib/cni.
struct Disk(PathBuf);

impl Disk {
    fn new() -> Self {
        let dir = env::temp_dir().join(unique(&format!("cleat-disk-{}-", process::id())));
        fs::create_dir(&dir).unwrap();
        Self(dir)
    }

    /// A node on this disk. Boots with different numbers have different boot IDs.
    fn boot(&self, machine_id: Option<&str>, boot: u8) -> Scene {
        let scene = Scene::on(Node::another("node"), sized(SMALL_DUAL, SMALL));
        let own = scene.directory("identity").display().to_string();
        scene.run(&format!("cp -a /etc {own}/etc"));
        scene.run(&format!("rm -f {own}/etc/machine-id"));
        if let Some(id) = machine_id {
            scene.write(format!("{own}/etc/machine-id"), &format!("{id}\n"));
        }
        scene.write(
            format!("{own}/boot_id"),
            &format!("{boot:08x}-0000-4000-8000-{boot:012x}\n"),
        );
        scene.run("mkdir -p /var/lib/cni");
        scene.run(&format!("mount --bind {} /var/lib/cni", self.0.display()));
        scene.run(&format!(
            "mount --bind {own}/boot_id /proc/sys/kernel/random/boot_id"
        ));
        scene.run(&format!("mount --bind {own}/etc /etc"));
        scene
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn the_whole_range_is_free_after_a_reboot() {
    at_once([MACHINE, None], |machine_id| {
        let disk = Disk::new();
        let before = disk.boot(machine_id, 1);
        let _pods = before.assert_room_for(SMALL, &[]);
        let after = disk.boot(machine_id, 2);
        let pods = after.assert_room_for(SMALL, &[]);
        after.assert_clean_without(&pods);
    });
}

#[test]
fn status_and_check_tell_the_truth_after_a_reboot() {
    let disk = Disk::new();
    let before = disk.boot(MACHINE, 1);
    let pods = before.fill();
    assert_eq!(before.modern().status().unwrap_err().code, 50);
    let after = disk.boot(MACHINE, 2);
    after.modern().status().unwrap();
    let restarted = after.pod(pods[0].name());
    let old_result = &pods[0].added;
    let check = after.network.step("CHECK", 0, &restarted, Some(old_result));
    let failure = check.unwrap().run().outcome().unwrap_err();
    assert_ne!(failure.code, 0, "a crash is no answer: {failure}");
    after.assert_clean_without(&pods);
}

#[test]
fn the_first_add_after_a_reboot_clears_the_whole_store() {
    let disk = Disk::new();
    let before = disk.boot(MACHINE, 1).with_list(sized(WIDE, 50));
    let _pods = before.start_many("pod", 20);
    let after = disk.boot(MACHINE, 2).with_list(sized(WIDE, 50));
    let first = after.start("first");
    assert_eq!(after.leased(), first.added.addresses());
}

#[test]
fn a_reboot_frees_other_suites_pods_but_not_a_plain_allocators_leases() {
    let disk = Disk::new();
    let before = disk.boot(MACHINE, 1);
    let allocator = Allocator::new(&before, 2);
    allocator.add(&before.pod("allocator").with_netns("dummy"));
    let kept = before.leased();
    allocator.add(&before.pod("macvlan"));

    let after = disk.boot(MACHINE, 2);
    let allocator = Allocator::new(&after, 2);
    let heir = after.pod("heir");
    allocator.add(&heir);
    allocator.assert_full();
    allocator.del(&heir);
    assert_eq!(after.leased(), kept);
}

#[test]
fn a_store_shared_with_another_machine_or_node_keeps_that_ones_leases() {
    at_once([(OTHER_MACHINE, 2), (MACHINE, 1)], |(machine_id, boot)| {
        let disk = Disk::new();
        let first = disk.boot(MACHINE, 1);
        let pods = [first.start("a"), first.start("b")];
        let second = disk.boot(machine_id, boot);
        second.assert_room_for(SMALL - pods.len(), &[]);
    });
}
