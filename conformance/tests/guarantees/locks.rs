//! A lock that is never released ends a call with "try again", not with a hang.

use std::fs::File;
use std::path::{Path, PathBuf};

use cleat_conformance::Protocol::Tcp;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::parallel::at_once;
use crate::scene::*;

fn store_lock() -> PathBuf {
    Path::new(STORE).join("lock")
}

fn node_lock() -> PathBuf {
    let records = Path::new("/run/cleat");
    records
        .join(file_names(records).first().unwrap())
        .join("lock")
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

#[test]
fn a_wait_for_a_lock_ends_in_code_11_and_the_retry_passes() {
    let cases = [store_lock, node_lock]
        .into_iter()
        .flat_map(|lock| [(lock, "ADD"), (lock, "DEL")]);
    at_once(cases, |(lock, verb)| {
        let scene = Scene::wide();
        let old = scene.start_on("old", 8080);
        let new = scene.pod("new").publish(Tcp, 8081, 80);
        let held = hold(&lock());
        let bounded = scene.network.with_wrapper(&["timeout", "45"]);
        let failure = if verb == "ADD" {
            bounded.add(&new).map(drop)
        } else {
            bounded.del(&old)
        };
        failure.unwrap_err().assert_is(11, "lock");
        drop(held);
        let new = scene.attach(new);
        scene.assert_working([&new]);
        scene.assert_clean_without([&old, &new]);
    });
}
