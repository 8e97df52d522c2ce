//! The file that holds a pod's settings as they were before they were tuned.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use cleat_cni::{Call, IoContext, Result, json, text};
use cleat_engine::Node;
use cleat_engine::record::{Record, Tag, names};
use cleat_ipam::files;

use super::config::Keys;

const DEFAULT_DIRECTORY: &str = "/run/cni/tuning";

pub fn path(call: &Call) -> Result<PathBuf> {
    let directory: PathBuf = call
        .nested(&["dataDir"])?
        .unwrap_or(DEFAULT_DIRECTORY.into());
    let name = names::settings_backup(&call.attachment()?);
    Ok(std::path::absolute(directory.join(name))?)
}

/// Lists the file in the record, and then writes it.
pub fn save(node: &Node, record: &mut Record, file: &Path, settings: &Keys) -> Result<()> {
    record.files.push(file.into());
    record.save(node)?;
    let directory = file.parent().unwrap_or(file);
    fs::create_dir_all(directory).on("create", directory)?;
    let contents = serde_json::to_vec(settings).map_err(io::Error::from);
    fs::write(file, contents.on("write", file)?).on("write", file)
}

/// `None` if the file is missing or damaged.
pub fn read(file: &Path) -> Option<Keys> {
    let contents = text::read_file(file).ok()??;
    json::typed(&json::parse(&contents).ok()?).ok()
}

/// Removes the file, and then takes it out of the record.
pub fn remove(node: &Node, tag: &Tag, file: &Path) -> Result<()> {
    files::remove(file)?;
    if let Some(mut record) = Record::load(node, tag)?
        && record.files.iter().any(|listed| listed == file)
    {
        record.files.retain(|listed| listed != file);
        record.save_or_remove(node)?;
    }
    Ok(())
}
