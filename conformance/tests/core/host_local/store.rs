//! The store of leases, which other tools read and lock.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use cleat_conformance::lists::{self, DUAL, Patch, V4};
use cleat_conformance::paths::STORE;
use cleat_conformance::{Running, eventually};
use nix::libc::SIGXFSZ;
use serde_json::json;

use super::allocator::Allocator;

fn read_store(name: &str) -> String {
    fs::read_to_string(format!("{STORE}/{name}")).unwrap()
}

fn has_open(process: &Running, file: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap();
    // A descriptor may be closed between the listing and the reading of its link.
    descriptors
        .flatten()
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .any(|target| target == file)
}

#[test]
fn the_store_is_laid_out_as_the_references() {
    let allocator = Allocator::new(lists::host_local(DUAL));
    allocator.take("abc");
    assert_eq!(read_store("10.1.0.2"), "abc\r\neth0");
    assert_eq!(read_store("fd00:1::2"), "abc\r\neth0");
    assert_eq!(read_store("last_reserved_ip.0"), "10.1.0.2");
    assert_eq!(read_store("last_reserved_ip.1"), "fd00:1::2");
    assert_eq!(read_store("lock"), "");
}

#[test]
fn the_last_reserved_address_is_whole_after_a_longer_one() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.write_store("last_reserved_ip.0", "10.1.0.254");
    assert_eq!(allocator.take("a"), "10.1.0.2/24");
    assert_eq!(read_store("last_reserved_ip.0"), "10.1.0.2");
}

#[test]
fn allocation_waits_for_the_references_lock() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.write_store("lock", "");
    let lock_path = Path::new(STORE).join("lock");
    let lock = File::open(&lock_path).unwrap();
    lock.lock().unwrap();
    let waiting = allocator
        .network
        .step("ADD", 0, &allocator.pod, None)
        .unwrap()
        .spawn();
    eventually("host-local has opened the lock", || {
        has_open(&waiting, &lock_path)
    });
    // A plugin that ignored the lock would take 10.1.0.2 in this time.
    thread::sleep(Duration::from_millis(300));
    allocator.write_store("10.1.0.2", "holder\r\neth0");
    lock.unlock().unwrap();
    assert_eq!(
        waiting.wait().success().json()["ips"][0]["address"],
        "10.1.0.3/24"
    );
}

#[test]
fn a_lease_appears_whole_or_not_at_all() {
    let allocator = Allocator::new(lists::host_local(V4));
    // The kernel kills a process whose file would outgrow this limit, in the middle of the write.
    let cut_short = allocator
        .network
        .with_wrapper(&["prlimit", "--core=0", "--fsize=60"]);
    let long_id = allocator.pod.with_id(&"c".repeat(64));
    let call = cut_short.step("ADD", 0, &long_id, None).unwrap();
    let reply = call.run();
    assert_eq!(reply.status.signal(), Some(SIGXFSZ), "{reply:?}");
    assert!(
        fs::exists(format!("{STORE}/lock")).unwrap(),
        "the call got as far as the store"
    );
    assert_eq!(allocator.leases(), [""; 0]);
    let next = allocator.take("next");
    assert_eq!(allocator.leases(), [next.strip_suffix("/24").unwrap()]);
}

#[test]
fn data_dir_moves_the_store() {
    let allocator =
        Allocator::new(lists::host_local(V4).with(json!({"dataDir": "/run/deep/store"})));
    allocator.take("a");
    assert!(fs::exists("/run/deep/store/testnet/10.1.0.2").unwrap());
    assert!(!fs::exists(STORE).unwrap());
    allocator.release("a");
    allocator.node.assert_clean();
}

#[test]
fn del_frees_only_that_interface_of_that_container() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.take("a");
    allocator.take("ab");
    allocator
        .network
        .add(&allocator.pod.with_id("a").with_ifname("eth1"))
        .unwrap();
    allocator.release("a");
    assert_eq!(allocator.leases(), ["10.1.0.3", "10.1.0.4"]);
}

#[test]
fn del_frees_an_old_lease_that_names_no_interface() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.write_store("10.1.0.7", "ancient");
    allocator.release("ancient");
    assert_eq!(allocator.leases(), [""; 0]);
}

#[test]
fn check_passes_only_for_the_holder_of_a_lease() {
    let allocator = Allocator::new(lists::host_local(V4));
    allocator.take("pod");
    allocator.network.check(&allocator.pod).unwrap();
    fs::write(format!("{STORE}/10.1.0.2"), "other\r\neth0").unwrap();
    allocator
        .network
        .check(&allocator.pod)
        .unwrap_err()
        .assert_is(102, "");
}
