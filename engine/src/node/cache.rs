//! libcni's cache, in which a runtime keeps the result of each ADD until its DEL.
//!
//! An entry proves nothing by itself, since it outlasts a pod that gets no DEL.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cleat_cni::{Args, Attachment, Outcome, json, text};
use cleat_ipam::files;
use serde::Deserialize;
use serde_json::Value;

pub const DIRECTORY: &str = "/var/lib/cni/results";
/// Multus keeps the results of the networks that it delegates to apart.
const OF_MULTUS: &str = "/var/lib/cni/multus/results";

pub struct Cached {
    pub file: PathBuf,
    pub owner: Attachment,
    pub args: Args,
    pub capability_args: Value,
    pub result: Outcome,
    /// In base64.
    list: String,
}

impl Cached {
    /// The list, as it was at the time of the ADD.
    pub fn list(&self) -> Option<Value> {
        let bytes = BASE64_STANDARD.decode(&self.list).ok()?;
        json::parse(&text::read(bytes.as_slice()).ok()?).ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keys {
    network_name: String,
    container_id: String,
    if_name: String,
    config: String,
    cni_args: Vec<[String; 2]>,
    capability_args: Value,
    result: Value,
}

impl Keys {
    fn read(file: &Path) -> Option<Keys> {
        let contents = text::read_file(file).ok()??;
        json::typed(&json::parse(&contents).ok()?).ok()
    }

    fn args(&self) -> Args {
        let pairs: Vec<String> = self.cni_args.iter().map(|pair| pair.join("=")).collect();
        Args(pairs.join(";"))
    }
}

/// Where libcni keeps an attachment's entry.
pub fn file_of(network: &str, container: &str, ifname: &str) -> PathBuf {
    Path::new(DIRECTORY).join(format!("{network}-{container}-{ifname}"))
}

/// The `CNI_ARGS` in an attachment's entry, whatever else that lacks.
pub fn args_of(owner: &Attachment) -> Option<Args> {
    let file = file_of(&owner.network, &owner.container, &owner.ifname);
    Some(Keys::read(&file)?.args())
}

/// Every entry that can be read.
pub(super) fn read_all() -> Vec<Cached> {
    let mut all = Vec::new();
    for directory in [DIRECTORY, OF_MULTUS].map(Path::new) {
        let mut names = files::names(directory).unwrap_or_default();
        names.sort();
        all.extend(names.iter().filter_map(|name| read(&directory.join(name))));
    }
    all
}

fn read(file: &Path) -> Option<Cached> {
    let keys = Keys::read(file)?;
    Some(Cached {
        file: file.into(),
        args: keys.args(),
        capability_args: keys.capability_args,
        list: keys.config,
        owner: Attachment {
            network: keys.network_name.parse().ok()?,
            container: keys.container_id.parse().ok()?,
            ifname: keys.if_name.parse().ok()?,
        },
        result: Outcome::from_json(&keys.result).ok()?,
    })
}
