//! libcni's cache, which holds the result of each attachment's ADD.

use std::fs;
use std::path::{Path, PathBuf};

use cleat_cni::{Args, Attachment, IoContext, Outcome, Result, json, text};
use cleat_engine::node::cache::DIRECTORY;
use cleat_ipam::files;
use serde_json::{Value, json};

use super::list::List;
use super::target::Target;

/// The pod's name as libcni's cache has it. The reference keeps it nowhere.
pub fn cached_pod(owner: &Attachment) -> Option<String> {
    let entry = read(&file_named(&owner.network, &owner.container, &owner.ifname))?;
    let pairs: Vec<[String; 2]> = json::typed(json::get(&entry, "cniArgs")?).ok()?;
    let pairs: Vec<String> = pairs.iter().map(|pair| pair.join("=")).collect();
    Args(pairs.join(";")).pod()
}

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
    file_named(&list.name, &target.container, &target.ifname)
}

fn file_named(network: &str, container: &str, ifname: &str) -> PathBuf {
    Path::new(DIRECTORY).join(format!("{network}-{container}-{ifname}"))
}

/// Returns `None` if the file is missing, unreadable or not JSON.
fn read(file: &Path) -> Option<Value> {
    let Ok(Some(contents)) = text::read_file(file) else {
        return None;
    };
    json::parse(&contents).ok()
}
