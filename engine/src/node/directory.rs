//! The directory in which Cleat keeps what it knows about this boot of this node.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cleat_cni::{IoContext, Result};
use cleat_ipam::{Boot, files};

/// Like the kernel objects that they describe, the files here end with the boot.
pub const STATE: &str = "/run/cleat";

/// `<STATE>/<boot>-<namespace>`. Several nodes may share one /run, each in its own namespace.
pub struct StateDirectory {
    path: PathBuf,
    boot_id: String,
}

impl StateDirectory {
    pub fn new(boot: &Boot, namespace: &str) -> StateDirectory {
        StateDirectory {
            path: Path::new(STATE).join(format!("{}-{namespace}", boot.id)),
            boot_id: boot.id.clone(),
        }
    }

    /// The directory may not exist yet.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `create` on `path`. If the directories above `path` are missing, makes them and runs
    /// it again.
    pub fn create<T>(&self, path: &Path, create: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
        match create(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let parent = path.parent().unwrap_or(path);
                fs::create_dir_all(parent).on("create", parent)?;
                self.remove_earlier_boots()?;
                create(path).on("write", path)
            }
            created => created.on("write", path),
        }
    }

    /// Directories of earlier boots are left only where /run is on a disk.
    fn remove_earlier_boots(&self) -> Result<()> {
        for name in files::names(Path::new(STATE))? {
            let Some((boot_id, _)) = name.split_once('-') else {
                continue;
            };
            if boot_id.len() == self.boot_id.len() && boot_id != self.boot_id {
                // Another call may be removing it too.
                let _ = fs::remove_dir_all(Path::new(STATE).join(name));
            }
        }
        Ok(())
    }
}
