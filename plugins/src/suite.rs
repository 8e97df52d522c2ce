//! The plugins as files: each is a full copy of the running binary. Links would let another installer's
//! `cp` onto one name replace them all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cleat_cni::{Error, IoContext, Result, exec};
use cleat_ipam::{lock, store};
use nix::fcntl::{AT_FDCWD, AtFlags};

use crate::{Node, PLUGINS};

const RUNNING: &str = "/proc/self/exe";
const UNFINISHED: &str = ".cleat-new-";

/// Whether `file` is a copy of the running binary. The linker's build id lies within the bytes compared.
pub fn is_this_build(file: &Path) -> bool {
    let fingerprint = |path: &Path| -> io::Result<(u64, [u8; 4096])> {
        let (mut file, mut start) = (File::open(path)?, [0; 4096]);
        file.read_exact(&mut start)?;
        Ok((file.metadata()?.len(), start))
    };
    matches!((fingerprint(file), fingerprint(Path::new(RUNNING))), (Ok(theirs), Ok(ours)) if theirs == ours)
}

/// Puts back, beside the running plugin, the chained plugins that no directory of `path` holds.
pub fn restore_missing(node: &Node, path: &[PathBuf]) {
    let wanted = PLUGINS
        .into_iter()
        .filter(|plugin| plugin.restored && node.settings.restore_plugins);
    let missing: Vec<&str> = wanted
        .map(|plugin| plugin.name)
        .filter(|name| exec::find(name, path).is_none())
        .collect();
    let Some(directory) = (!missing.is_empty()).then(|| own_directory(path)).flatten() else {
        return;
    };
    node.in_passing(
        missing
            .into_iter()
            .try_for_each(|name| restore(node, &directory, name)),
    );
}

/// Puts this build under a name that has no file.
pub fn restore(node: &Node, directory: &Path, name: &str) -> Result<()> {
    let target = directory.join(name);
    match copy_self(directory, &target) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        copied => copied
            .on("restore the missing plugin", &target)
            .map(|()| node.repaired(format!("restored the missing plugin {}", target.display()))),
    }
}

/// The running plugin's directory, if it is on `path` and only its owner can write to it.
fn own_directory(path: &[PathBuf]) -> Option<PathBuf> {
    let directory = fs::read_link(RUNNING).ok()?.parent()?.to_owned();
    let own = fs::metadata(&directory).ok()?;
    let is_own = |listed: &PathBuf| {
        fs::metadata(listed)
            .is_ok_and(|listed| (listed.dev(), listed.ino()) == (own.dev(), own.ino()))
    };
    (own.mode() & 0o022 == 0 && path.iter().any(is_own)).then_some(directory)
}

/// Creates `target` whole and durable, or fails with `AlreadyExists`. A file made in its directory takes that
/// directory's SELinux label.
fn copy_self(directory: &Path, target: &Path) -> io::Result<()> {
    if fs::symlink_metadata(target).is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    let fill = |mut file: File| {
        io::copy(&mut File::open(RUNNING)?, &mut file)?;
        file.set_permissions(Permissions::from_mode(0o755))?;
        file.sync_all()?;
        // A file that is open for writing cannot be run, so only a reading descriptor is kept.
        File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
    };
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    if let Ok(nameless) = options
        .clone()
        .custom_flags(nix::libc::O_TMPFILE)
        .open(directory)
    {
        let copy = fill(nameless)?;
        let source = format!("/proc/self/fd/{}", copy.as_raw_fd());
        return Ok(nix::unistd::linkat(
            AT_FDCWD,
            source.as_str(),
            AT_FDCWD,
            target,
            AtFlags::AT_SYMLINK_FOLLOW,
        )?);
    }
    let named = directory.join(format!("{UNFINISHED}{}", std::process::id()));
    let linked = options
        .create_new(true)
        .open(&named)
        .and_then(fill)
        .and_then(|_| fs::hard_link(&named, target));
    let _ = fs::remove_file(&named);
    linked
}

/// Puts this build under every plugin's name, and returns the names that changed. Each name always leads to
/// a whole plugin, old or new.
pub fn install(directory: &Path) -> Result<Vec<&'static str>> {
    fs::create_dir_all(directory).on("create", directory)?;
    let handle = lock::wait(
        File::open(directory).on("open", directory)?,
        directory,
        File::lock,
    )?;
    for name in store::names(directory)?
        .iter()
        .filter(|name| name.starts_with(UNFINISHED))
    {
        store::remove(&directory.join(name))?;
    }
    let (ours, mut changed) = (
        fs::read(RUNNING).on("read", Path::new(RUNNING))?,
        Vec::new(),
    );
    // Chained plugins go first: ours understand what the reference's first plugins made, but not the reverse.
    let (chained, first): (Vec<_>, Vec<_>) =
        PLUGINS.into_iter().partition(|plugin| plugin.restored);
    for plugin in chained.into_iter().chain(first) {
        let (target, staged) = (
            directory.join(plugin.name),
            directory.join(format!("{UNFINISHED}{}", plugin.name)),
        );
        let own_copy = fs::symlink_metadata(&target)
            .is_ok_and(|file| file.is_file() && file.nlink() == 1 && file.mode() & 0o777 == 0o755);
        if own_copy && fs::read(&target).is_ok_and(|theirs| theirs == ours) {
            continue;
        }
        if let Err(error) = copy_self(directory, &staged)
            .and_then(|()| fs::rename(&staged, &target))
            .on("install", &target)
        {
            return store::remove(&staged).and(Err::<_, Error>(error));
        }
        changed.push(plugin.name);
    }
    handle.sync_all().on("sync", directory)?;
    Ok(changed)
}
