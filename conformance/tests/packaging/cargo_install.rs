//! `cargo install --git`, from a throwaway repository that holds the working tree.

use std::path::{Path, PathBuf};
use std::process::{self, Command, Output};
use std::{env, fs};

use cleat_conformance::Node;

use crate::{WORKSPACE, main_job};

/// A directory of this machine that is removed when the test ends.
struct Scratch {
    path: PathBuf,
}

impl Scratch {
    fn create(path: PathBuf) -> Self {
        // A run that was killed may have left it.
        let _ = fs::remove_dir_all(&path);
        fs::create_dir_all(&path).unwrap();
        Self { path }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

#[track_caller]
fn succeed(command: &mut Command) -> Output {
    let output = command.output().expect("the program is installed");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}");
    output
}

/// Runs git on the working tree, but with `repository` in place of the checkout's own.
#[track_caller]
fn git(repository: &Path, line: &str) -> String {
    // With a fixed date the same files give the same commit, so Cargo's cache does not grow.
    const DATE: &str = "2024-01-01T00:00:00Z";
    let output = succeed(
        Command::new("git")
            .args(["-c", "user.name=test", "-c", "user.email=test@localhost"])
            .args(line.split(' '))
            .current_dir(WORKSPACE)
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap())
            .env("GIT_DIR", repository)
            .env("GIT_WORK_TREE", ".")
            .env("GIT_AUTHOR_DATE", DATE)
            .env("GIT_COMMITTER_DATE", DATE),
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Commits every file that git does not ignore, and returns the commit's short hash.
fn commit_working_tree(repository: &Path) -> String {
    git(repository, "init");
    git(repository, "add --all");
    git(repository, "commit --message=snapshot");
    git(repository, "rev-parse --short=8 HEAD")
        .trim()
        .to_owned()
}

/// Installs `cleat` as `root`/bin/cleat.
fn cargo_install(root: &Path) {
    // Cargo keeps a clone for each URL, so the repository always has the same place.
    let repository =
        Scratch::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("working-tree.git"));
    let commit = commit_working_tree(&repository.path);
    let url = format!("file://{}", repository.path.display());
    let output = succeed(
        Command::new(env!("CARGO"))
            .args(["install", "--locked", "--git", &url, "cleat-cli"])
            .args(["--root", "."])
            // What is tested is that the files build on their own. Optimising would add minutes.
            .arg("--debug")
            .current_dir(root),
    );
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        log.contains(&format!("#{commit}")),
        "Cargo did not build {commit}:\n{log}"
    );
}

#[test]
fn cargo_install_from_a_git_url_gives_a_working_static_command() {
    // It lies outside the checkout, so that the checkout's Cargo settings do not apply.
    let root =
        Scratch::create(env::temp_dir().join(format!("cleat-cargo-install-{}", process::id())));
    cargo_install(&root.path);

    let node = Node::boot();
    let directory = node.directory("cargo");
    let cleat = directory.join("cleat");
    node.install_program(&root.path.join("bin/cleat"), &cleat);
    // Alone in a root directory, it has no library to load.
    let chroot = node.command("chroot").arg(directory);
    let version = chroot.args(["/cleat", "--version"]).run().success();
    assert!(version.stdout.contains(env!("CARGO_PKG_VERSION")));
    main_job::run_with_command(&node, &cleat);
}
