//! The node loses power with a full range, and its pods never get a DEL.

use std::fs::{self, File};
use std::path::Path;

use cleat_conformance::{Node, lists};

use cleat_conformance::this_test;
use cleat_conformance::vm::{self, DISK, Vm};

const STATE: &str = "/var/lib/cni";
/// The pods that fit in the /29.
const RANGE: usize = 5;

#[test]
fn whole_range_is_free_after_a_power_cut() {
    if vm::is_guest() {
        fill_the_range();
    } else {
        boot_twice_on_one_disk();
    }
}

/// Each run of the virtual machine ends with a power cut.
fn boot_twice_on_one_disk() {
    let vm = Vm::new().with_disk();
    for boot in ["before", "after"] {
        let console = vm.run(&this_test::command());
        println!("{console}");
        this_test::assert_passed(&console);
        assert!(
            console.contains(&format!("filled the range {boot} the cut")),
            "{console}"
        );
    }
}

/// The guest's part, which is the same before and after the cut.
fn fill_the_range() {
    // The guest's flusher would otherwise decide, by its timer, what the cut loses.
    fs::write("/proc/sys/vm/dirty_writeback_centisecs", "0").unwrap();
    let node = Node::boot();
    node.run("modprobe -a virtio_blk crc32c_generic ext4");
    node.run(&format!("mount --mkdir -t ext4 {DISK} {STATE}"));
    let boot = if Path::new(STATE).join("networks").exists() {
        "after"
    } else {
        "before"
    };
    if boot == "after" {
        let leases = node.leases("testnet");
        for lease in &leases {
            let contents = fs::read_to_string(format!("{STATE}/networks/testnet/{lease}"));
            println!("on the disk: {lease} holds {contents:?}");
        }
        assert_eq!(leases.len(), RANGE, "the disk kept a file for each address");
    }

    let network = node
        .network(lists::of([lists::bridge("10.4.0.0/29")]))
        .with_tools();
    for index in 0..RANGE {
        let pod = node.pod(&format!("{boot}-{index}"));
        let address = network.add(&pod).unwrap().v4();
        assert!(node.pings(address));
        // One lease has been written back, as on a node that has run for a while.
        if index == 0 {
            node.run(&format!("sync --file-system {STATE}"));
        }
    }
    let surplus = network.add(&node.pod("surplus")).unwrap_err();
    assert!(
        surplus.message.contains("no IP addresses available"),
        "{surplus:?}"
    );

    // The journal commits as it does every five seconds: names reach the disk, and their data does not.
    let commit = File::create(format!("{STATE}/commit-{boot}")).unwrap();
    commit.sync_all().unwrap();
    // Something must hold the node's mounts, or the end of this process would unmount the disk cleanly.
    node.command("sh")
        .args(["-c", "sleep 1000 </dev/null >/dev/null 2>&1 &"])
        .run()
        .success();
    println!("filled the range {boot} the cut");
}
