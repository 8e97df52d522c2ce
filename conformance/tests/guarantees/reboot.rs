//! A store outlives its node. Here a second node takes over the disk, with the IDs that the kernel
//! and /etc would then show. The first node stays, so nothing but those IDs can prove a pod dead.

use cleat_conformance::allocator::Allocator;
use cleat_conformance::at_once;
use cleat_conformance::configs::{SMALL, WIDE, sized};
use cleat_conformance::disk::{Disk, MACHINE};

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
    let allocator = Allocator::of_subnets(&before, disk.subnets(), 2);
    allocator.add(&before.pod("allocator").with_netns("dummy"));
    let kept = before.leased();
    allocator.add(&before.pod("macvlan"));

    let after = disk.boot(MACHINE, 2);
    let allocator = Allocator::of_subnets(&after, disk.subnets(), 2);
    let heir = after.pod("heir");
    allocator.add(&heir);
    allocator.assert_full();
    allocator.del(&heir);
    assert_eq!(after.leased(), kept);
}

#[test]
fn a_store_shared_with_another_node_of_this_boot_keeps_that_ones_leases() {
    let disk = Disk::new();
    let first = disk.boot(MACHINE, 1);
    let pods = [first.start("a"), first.start("b")];
    let second = disk.boot(MACHINE, 1);
    second.assert_room_for(SMALL - pods.len(), &[]);
}
