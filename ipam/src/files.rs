//! Listing and removing files, where a missing one is no error.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use cleat_cni::{IoContext, Result};

/// The names in a directory, or none if it is missing. Names that are not UTF-8 are left out.
pub fn names(directory: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Ok(entries) => entries,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        Err(error) => return Err(error).on("list", directory),
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry.on("list", directory)?;
        if let Ok(name) = entry.file_name().into_string() {
            names.push(name);
        }
    }
    Ok(names)
}

/// Removes a file. One that is missing is no error, even on a read-only file system.
pub fn remove(path: &Path) -> Result<()> {
    let Err(error) = fs::remove_file(path) else {
        return Ok(());
    };
    if error.kind() == ErrorKind::NotFound || is_missing(path) {
        return Ok(());
    }
    Err(error).on("remove", path)
}

/// A file that we may not look at does not count as missing.
fn is_missing(path: &Path) -> bool {
    match fs::symlink_metadata(path) {
        Ok(_) => false,
        Err(error) => error.kind() != ErrorKind::PermissionDenied,
    }
}
