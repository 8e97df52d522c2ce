//! One file for each container, with the config that its ADD was delegated with. subnet.env may
//! have changed by the time of the DEL.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cleat_cni::{Call, IoContext, Result, json, text};
use cleat_engine::Node;
use serde_json::Value;

use super::config::Keys;

const DEFAULT_DIRECTORY: &str = "/var/lib/cni/flannel";

/// The directory of the files. This also tells `node` of it, so that an attachment which is
/// reclaimed from now on loses its file too.
pub fn directory(node: &Node, call: &Call) -> Result<PathBuf> {
    let keys: Keys = call.typed().unwrap_or_default();
    let directory = std::path::absolute(keys.data_dir.unwrap_or(DEFAULT_DIRECTORY.into()))?;
    Ok(node.set_container_files(directory).to_owned())
}

pub fn file_of_container(node: &Node, call: &Call) -> Result<PathBuf> {
    Ok(directory(node, call)?.join(&*call.attachment()?.container))
}

/// The config in `file`, if it can be read and is of the call's network.
pub fn read(call: &Call, file: &Path) -> Option<Value> {
    let contents = text::read_file(file).ok()??;
    let config = json::parse(&contents).ok()?;
    if json::get(&config, "name")? != &*call.network {
        return None;
    }
    Some(config)
}

pub fn write(file: &Path, contents: &[u8]) -> Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    let mut opened = match options.open(file) {
        Ok(opened) => opened,
        Err(_) => {
            let directory = file.parent().unwrap_or(file);
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(0o700);
            builder.create(directory).on("write", file)?;
            options.open(file).on("write", file)?
        }
    };
    opened.write_all(contents).on("write", file)
}
