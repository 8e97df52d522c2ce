//! Shows one program another file than the rest of its node sees.

use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

/// An argument of `mount` that this kind of mount does not use.
pub(crate) const UNUSED: Option<&str> = None;

/// `file`, mounted over `target`.
#[derive(Clone)]
pub(crate) struct Overmount {
    pub file: PathBuf,
    pub target: PathBuf,
}

impl Overmount {
    pub fn new(file: &Path, target: &Path) -> Self {
        Self {
            file: file.into(),
            target: target.into(),
        }
    }

    /// Gives the thread a copy of its node's mounts, and adds this one. `target` is on a private mount.
    pub fn apply_to_this_thread(&self) {
        unshare(CloneFlags::CLONE_NEWNS).expect("a new mount namespace");
        let source = Some(&self.file);
        if let Err(error) = mount(source, &self.target, UNUSED, MsFlags::MS_BIND, UNUSED) {
            panic!("cannot mount over {}: {error}", self.target.display());
        }
    }
}
