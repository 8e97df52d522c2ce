//! The store's lock: an exclusive `flock` on the file `lock`, which the reference takes too.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use cleat_cni::{IoContext, Result, text};

use crate::lock;

const NAME: &str = "lock";
const FILE_MODE: u32 = 0o640;

/// Takes the lock, creating the file and the directory if need be. Closing the file unlocks it.
pub(super) fn acquire(directory: &Path) -> Result<File> {
    let path = directory.join(NAME);
    loop {
        let file = open_or_create(directory, &path)?;
        let file = lock_exclusively(file, &path)?;
        // A lock on a file that was deleted while we waited excludes nobody.
        let is_deleted = file.metadata().on("read", &path)?.nlink() == 0;
        if !is_deleted {
            return Ok(file);
        }
    }
}

pub(super) fn exists(directory: &Path) -> bool {
    directory.join(NAME).exists()
}

fn open_or_create(directory: &Path, path: &Path) -> Result<File> {
    match text::open(path) {
        Ok(file) => Ok(file),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(directory).on("create", directory)?;
            OpenOptions::new()
                .append(true)
                .create(true)
                .mode(FILE_MODE)
                .open(path)
                .on("open", path)
        }
        Err(error) => Err(error).on("open", path),
    }
}

/// Tries without blocking first, because waiting costs a thread.
fn lock_exclusively(file: File, path: &Path) -> Result<File> {
    match fs2::FileExt::try_lock_exclusive(&file) {
        Ok(()) => Ok(file),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            lock::wait(file, path, fs2::FileExt::lock_exclusive)
        }
        Err(error) => Err(error).on("lock", path),
    }
}
