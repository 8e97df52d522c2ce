//! The file that holds a pod's settings as they were before they were tuned.

use std::fs;
use std::path::{Path, PathBuf};

use cleat_cni::{Call, IoContext, Result, json, text};
use cleat_engine::Node;
use cleat_engine::record::{Record, Tag, names};
use cleat_ipam::files;
use serde_json::json;

use super::config::Keys;

const DEFAULT_DIRECTORY: &str = "/run/cni/tuning";
/// This key lies beside those of the pod's settings. The reference ignores it.
const HOST_MTU: &str = "hostMtu";

pub struct Backup {
    pub pod: Keys,
    /// Present if the host link's MTU was tuned too.
    pub host_mtu: Option<u32>,
}

pub fn path(call: &Call) -> Result<PathBuf> {
    let directory: PathBuf = call
        .nested(&["dataDir"])?
        .unwrap_or(DEFAULT_DIRECTORY.into());
    let name = names::settings_backup(&call.attachment()?);
    Ok(std::path::absolute(directory.join(name))?)
}

/// Lists the file in the record, and then writes it.
pub fn save(node: &Node, record: &mut Record, file: &Path, backup: &Backup) -> Result<()> {
    record.files.push(file.into());
    record.save(node)?;
    let directory = file.parent().unwrap_or(file);
    fs::create_dir_all(directory).on("create", directory)?;
    let mut contents = json!(backup.pod);
    if let Some(mtu) = backup.host_mtu {
        contents[HOST_MTU] = mtu.into();
    }
    fs::write(file, contents.to_string()).on("write", file)
}

/// `None` if the file is missing or damaged.
pub fn read(file: &Path) -> Option<Backup> {
    let contents = text::read_file(file).ok()??;
    let saved = json::parse(&contents).ok()?;
    Some(Backup {
        pod: json::typed(&saved).ok()?,
        host_mtu: json::get(&saved, HOST_MTU).and_then(|mtu| json::typed(mtu).ok()),
    })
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
