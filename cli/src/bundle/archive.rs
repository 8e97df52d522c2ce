//! Packing a bundle, as a tar file in gzip.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use cleat_cni::{IoContext, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use nix::libc::O_NOFOLLOW;
use serde_json::Value;

use super::contents;
use crate::output;
use crate::survey::{Places, Survey};

const DIRECTORY: &str = "cleat-bundle";
/// It has the node's addresses and the names of its pods.
const ONLY_THE_OWNER: u32 = 0o600;

/// `report` is the doctor's. `file` is `None` for standard output.
pub fn write(file: Option<&Path>, survey: &Survey, places: &Places, report: &Value) -> Result<()> {
    let archive = pack(&contents::gather(survey, places, report))?;
    let Some(file) = file else {
        output::print(&archive);
        return Ok(());
    };
    let mut options = OpenOptions::new();
    // Root often writes this to /tmp, where anyone may have left a link.
    options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(ONLY_THE_OWNER)
        .custom_flags(O_NOFOLLOW);
    options
        .open(file)
        .and_then(|mut opened| opened.write_all(&archive))
        .on("write", file)
}

fn pack(files: &[(String, String)]) -> io::Result<Vec<u8>> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let now = now.unwrap_or_default().as_secs();
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, text) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        header.set_mode(ONLY_THE_OWNER);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(now);
        archive.append_data(&mut header, format!("{DIRECTORY}/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}
