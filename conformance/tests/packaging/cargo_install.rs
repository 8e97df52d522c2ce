//! `cargo install --git`, which builds the last commit and not the working tree.

use std::process::Command;
use std::{env, fs};

use cleat_conformance::Node;

use crate::{WORKSPACE, main_job};

#[test]
fn cargo_install_from_a_git_url_gives_a_working_static_command() {
    // Outside the checkout, so that its cargo settings do not apply.
    let root = env::temp_dir().join(format!("cleat-cargo-install-{}", std::process::id()));
    fs::create_dir(&root).unwrap();
    let url = format!("file://{}", fs::canonicalize(WORKSPACE).unwrap().display());
    let output = Command::new(env!("CARGO"))
        .args([
            "install",
            "--locked",
            "--git",
            &url,
            "cleat-cli",
            "--root",
            ".",
        ])
        // What is tested is that the commit builds on its own. Optimising it again would add minutes.
        .arg("--debug")
        .current_dir(&root)
        .output()
        .expect("cargo runs");

    let node = Node::boot();
    let cleat = node.directory("cargo").join("cleat");
    let copied = node
        .command("cp")
        .args([&root.join("bin/cleat"), &cleat])
        .run();
    fs::remove_dir_all(&root).unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    copied.success();
    // Alone in a root, it has no library to load.
    let version = node
        .command("chroot")
        .arg(node.directory("cargo"))
        .args(["/cleat", "--version"])
        .run();
    assert!(version.success().stdout.contains(env!("CARGO_PKG_VERSION")));
    main_job::run_with_command(&node, &cleat);
}
