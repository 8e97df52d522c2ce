//! A lock that is never released ends a call with "try again", not with a hang.

use std::fs::File;
use std::path::{Path, PathBuf};

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::paths::STORE;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Failure, Network, Pod, at_once, file_names};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

fn store_lock() -> PathBuf {
    Path::new(STORE).join("lock")
}

fn node_lock() -> PathBuf {
    let state = Path::new("/run/cleat");
    let this_boot = file_names(state).pop_first().unwrap();
    state.join(this_boot).join("lock")
}

/// Takes both kinds of lock on the whole file, since Linux keeps `flock` and `fcntl` locks apart.
fn hold(path: &Path) -> File {
    let file = File::options().write(true).open(path).unwrap();
    file.lock().unwrap();
    let whole = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: 0,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    fcntl(&file, FcntlArg::F_OFD_SETLKW(&whole)).unwrap();
    file
}

/// Runs `call` on a running pod and a new one while each lock is held.
fn assert_gives_up_waiting(call: fn(&Network, &Pod, &Pod) -> Failure) {
    at_once([store_lock, node_lock], |lock| {
        let scene = Scene::wide();
        let old = scene.start_on("old", 8080);
        let new = scene.pod("new").publish(Tcp, 8081, 80);
        let held = hold(&lock());
        let bounded = scene.network.with_wrapper(&["timeout", "45"]);
        call(&bounded, &old, &new).assert_is(11, "lock");
        drop(held);
        let new = scene.attach(new);
        scene.assert_working([&new]);
        scene.assert_clean_without([&old, &new]);
    });
}

#[test]
fn an_adds_wait_for_a_lock_ends_in_code_11_and_the_retry_passes() {
    assert_gives_up_waiting(|network, _, new| network.add(new).unwrap_err());
}

#[test]
fn a_dels_wait_for_a_lock_ends_in_code_11_and_the_retry_passes() {
    assert_gives_up_waiting(|network, old, _| network.del(old).unwrap_err());
}
