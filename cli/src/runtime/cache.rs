//! libcni's cache, which holds the result of each attachment's ADD.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cleat_cni::{IoContext, Outcome, Result, json, text};
use cleat_engine::node::cache::{self, DIRECTORY};
use cleat_ipam::files;
use serde_json::{Value, json};

use super::list::List;
use super::target::Target;

pub fn contains(list: &List, target: &Target) -> bool {
    file_of(list, target).exists()
}

/// The result of the target's ADD, in the list's version.
pub fn result(list: &List, target: &Target) -> Option<Value> {
    let entry = read(&file_of(list, target))?;
    let outcome = Outcome::from_json(json::get(&entry, "result")?).ok()?;
    outcome.to_json(list.version).ok()
}

pub fn save(list: &List, target: &Target, result: &Value) -> Result<()> {
    let pairs = target.args.0.split(';');
    let args: Vec<_> = pairs.filter_map(|pair| pair.split_once('=')).collect();
    let entry = json!({
        "kind": "cniCacheV1",
        "containerId": target.container,
        "config": BASE64_STANDARD.encode(list.to_json().to_string()),
        "netns": target.netns.to_string_lossy(),
        "capabilityArgs": target.capability_args,
        "ifName": target.ifname,
        "networkName": list.name,
        "cniArgs": args,
        "result": result,
    });
    let file = file_of(list, target);
    fs::create_dir_all(DIRECTORY).on("write", &file)?;
    fs::write(&file, entry.to_string()).on("write", &file)
}

pub fn remove(list: &List, target: &Target) -> Result<()> {
    files::remove(&file_of(list, target))
}

fn file_of(list: &List, target: &Target) -> PathBuf {
    cache::file_of(&list.name, &target.container, &target.ifname)
}

/// Returns `None` if the file is missing, unreadable or not JSON.
fn read(file: &Path) -> Option<Value> {
    let Ok(Some(contents)) = text::read_file(file) else {
        return None;
    };
    json::parse(&contents).ok()
}
