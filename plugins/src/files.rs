//! The plugins as files: installing them, and restoring those that go missing.
//!
//! Each is a full copy of the running binary. With links, another installer's `cp` onto one name
//! would replace them all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result, exec};
use cleat_engine::Node;
use cleat_engine::node::this_build::RUNNING;
use cleat_ipam::{files, lock};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

use crate::TABLE;

/// How the name of a copy begins until it is whole.
const UNFINISHED: &str = ".cleat-new-";
const EXECUTABLE: u32 = 0o755;
const WRITABLE_BY_OTHERS: u32 = 0o022;
/// The `CNI_PATH` that libcni sends with VERSION.
const NO_PATH: &str = "dummy";

/// Puts back, beside the running plugin, the chained plugins that no directory of `path` holds.
pub fn restore_missing(node: &Node, path: &[PathBuf]) {
    if !node.settings.restore_plugins || runs_under_another_name() {
        return;
    }
    let missing = missing_from(path);
    if missing.is_empty() {
        return;
    }
    let Some(directory) = own_directory(path) else {
        return;
    };
    for name in missing {
        if let Err(error) = restore(node, &directory, name) {
            node.warn(&error.message);
            return;
        }
    }
}

/// The plugins to restore. Listing a directory takes fewer system calls than asking for each name.
fn missing_from(path: &[PathBuf]) -> Vec<&'static str> {
    let restored = TABLE.iter().filter(|plugin| plugin.restored);
    let mut missing: Vec<&str> = restored.map(|plugin| plugin.name).collect();
    if let Some(Ok(entries)) = path.first().map(fs::read_dir) {
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                let listed = entry.file_name();
                missing.retain(|name| listed != *name);
            }
            if missing.is_empty() {
                break;
            }
        }
    }
    // These may be symbolic links, or lie in another directory.
    missing.retain(|name| exec::find(name, path).is_none());
    missing
}

/// Restores on VERSION. CRI-O and podman send that to each plugin of a list, with no real path, and
/// reject the list if one is missing. So the directory in which they found this plugin stands in.
pub fn restore_for_version(node: &Node, path: &[PathBuf]) {
    if path != [Path::new(NO_PATH)] {
        restore_missing(node, path);
    } else if let Some(directory) = started_as().parent() {
        restore_missing(node, &[directory.into()]);
    }
}

/// The path by which the caller started this program. It may be that of a link.
pub fn started_as() -> PathBuf {
    std::env::args_os().next().unwrap_or_default().into()
}

/// A renamed plugin lies among other programs, as `buildkit-cni-bridge` does in /usr/bin, and its
/// lists do not use the usual names.
fn runs_under_another_name() -> bool {
    let program = started_as();
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    crate::for_file_name(&name).is_some_and(|plugin| plugin.name != name)
}

/// Puts this build under a name, unless that leads to a file.
pub fn restore(node: &Node, directory: &Path, name: &str) -> Result<()> {
    let target = directory.join(name);
    if is_dangling_link(&target) {
        // Under the lock, no other call or install has put a plugin there since the second look.
        let _locked = lock_directory(directory)?;
        if !is_dangling_link(&target) {
            return Ok(());
        }
        replace(directory, name)?;
    } else if let Err(error) = copy_self(directory, &target) {
        if error.kind() == ErrorKind::AlreadyExists {
            return Ok(());
        }
        return Err(error).on("restore the missing plugin", &target);
    }
    node.report_repair(format!("restored the missing plugin {}", target.display()));
    Ok(())
}

/// Whether `path` is a symbolic link that leads nowhere, or in a circle.
pub fn is_dangling_link(path: &Path) -> bool {
    let nowhere = [Errno::ENOENT, Errno::ENOTDIR, Errno::ELOOP];
    match nix::sys::stat::stat(path) {
        Err(errno) => nowhere.contains(&errno) && path.is_symlink(),
        Ok(_) => false,
    }
}

/// Whoever replaces a file holds this lock. It also removes what a killed holder left.
fn lock_directory(directory: &Path) -> Result<File> {
    let opened = File::open(directory).on("open", directory)?;
    let locked = lock::wait(opened, directory, File::lock)?;
    for name in files::names(directory)? {
        if name.starts_with(UNFINISHED) {
            files::remove(&directory.join(name))?;
        }
    }
    Ok(locked)
}

/// The running plugin's directory, if it is on `path` and only its owner can write to it.
fn own_directory(path: &[PathBuf]) -> Option<PathBuf> {
    let directory = fs::read_link(RUNNING).ok()?.parent()?.to_owned();
    let own = fs::metadata(&directory).ok()?;
    if own.mode() & WRITABLE_BY_OTHERS != 0 {
        return None;
    }
    for listed in path {
        if let Ok(listed) = fs::metadata(listed)
            && listed.dev() == own.dev()
            && listed.ino() == own.ino()
        {
            return Some(directory);
        }
    }
    None
}

/// Creates `target` whole and durable, or fails with `AlreadyExists`. The copy is made in its own
/// directory, so that it gets that directory's SELinux label.
fn copy_self(directory: &Path, target: &Path) -> io::Result<()> {
    if fs::symlink_metadata(target).is_ok() {
        return Err(ErrorKind::AlreadyExists.into());
    }
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);

    // A kill leaves nothing of a file that has no name yet.
    let mut nameless = options.clone();
    nameless.custom_flags(nix::libc::O_TMPFILE);
    if let Ok(file) = nameless.open(directory) {
        let copy = fill(file)?;
        let source = path_of(&copy);
        let follow = AtFlags::AT_SYMLINK_FOLLOW;
        return Ok(linkat(AT_FDCWD, &source, AT_FDCWD, target, follow)?);
    }

    // Some file systems have no such files.
    let unfinished = directory.join(format!("{UNFINISHED}{}", std::process::id()));
    let filled = options.create_new(true).open(&unfinished).and_then(fill);
    let linked = filled.and_then(|_| fs::hard_link(&unfinished, target));
    let _ = fs::remove_file(&unfinished);
    linked
}

/// Copies the running binary into `file`. A file that is open for writing cannot be run, so this
/// closes it, and returns it opened for reading.
fn fill(mut file: File) -> io::Result<File> {
    io::copy(&mut File::open(RUNNING)?, &mut file)?;
    file.set_permissions(Permissions::from_mode(EXECUTABLE))?;
    file.sync_all()?;
    File::open(path_of(&file))
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Puts this build under every plugin's name, and returns the names that changed. At any moment,
/// each name leads to a whole plugin, old or new.
pub fn install(directory: &Path) -> Result<Vec<&'static str>> {
    fs::create_dir_all(directory).on("create", directory)?;
    let locked = lock_directory(directory)?;

    let outdated = outdated_in(directory)?;
    for name in &outdated {
        replace(directory, name)?;
    }
    locked.sync_all().on("sync", directory)?;
    Ok(outdated)
}

/// The names that [`install`] would change, in its order.
pub fn outdated_in(directory: &Path) -> Result<Vec<&'static str>> {
    // Chained plugins go first. Ours understand what the reference's interface plugins made, but
    // not the other way round.
    let mut plugins = TABLE.to_vec();
    plugins.sort_by_key(|plugin| !plugin.restored);
    let binary = fs::read(RUNNING).on("read", Path::new(RUNNING))?;
    plugins.retain(|plugin| !is_installed(&directory.join(plugin.name), &binary));
    Ok(plugins.iter().map(|plugin| plugin.name).collect())
}

/// Whether `target` is an executable copy of `binary`, and no link.
fn is_installed(target: &Path, binary: &[u8]) -> bool {
    let Ok(file) = fs::symlink_metadata(target) else {
        return false;
    };
    let is_own_file = file.is_file() && file.nlink() == 1 && file.mode() & 0o777 == EXECUTABLE;
    is_own_file && fs::read(target).is_ok_and(|contents| contents == binary)
}

fn replace(directory: &Path, name: &str) -> Result<()> {
    let target = directory.join(name);
    let unfinished = directory.join(format!("{UNFINISHED}{name}"));
    let copied = copy_self(directory, &unfinished);
    let replaced = copied.and_then(|()| fs::rename(&unfinished, &target));
    if replaced.is_err() {
        files::remove(&unfinished)?;
    }
    replaced.on("install", &target)
}
