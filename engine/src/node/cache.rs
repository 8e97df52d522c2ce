//! libcni's cache, in which a runtime keeps the result of each ADD until its DEL.
//!
//! An entry proves nothing by itself, since it outlasts a pod that gets no DEL.

use std::path::Path;

use cleat_cni::{Attachment, Outcome, json, text};
use cleat_ipam::files;
use serde::Deserialize;
use serde_json::Value;

pub const DIRECTORY: &str = "/var/lib/cni/results";

pub struct Cached {
    pub owner: Attachment,
    pub result: Outcome,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    network_name: String,
    container_id: String,
    if_name: String,
    result: Value,
}

/// Every entry that can be read.
pub(super) fn read_all() -> Vec<Cached> {
    let directory = Path::new(DIRECTORY);
    let names = files::names(directory).unwrap_or_default().into_iter();
    names
        .filter_map(|name| read(&directory.join(name)))
        .collect()
}

fn read(file: &Path) -> Option<Cached> {
    let contents = text::read_file(file).ok()??;
    let keys: Keys = json::typed(&json::parse(&contents).ok()?).ok()?;
    Some(Cached {
        owner: Attachment {
            network: keys.network_name.parse().ok()?,
            container: keys.container_id.parse().ok()?,
            ifname: keys.if_name.parse().ok()?,
        },
        result: Outcome::from_json(&keys.result).ok()?,
    })
}
