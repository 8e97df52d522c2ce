//! libcni's cache of results, on a node.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::host::Host;
use crate::pod::Pod;

const DIRECTORY: &str = "/var/lib/cni/results";

fn file_of(list: &Value, pod: &Pod) -> PathBuf {
    let network = list["name"].as_str().unwrap_or_default();
    Path::new(DIRECTORY).join(format!("{network}-{}-{}", pod.container_id, pod.ifname))
}

pub(crate) fn save(node: &Host, list: &Value, pod: &Pod, result: &Value) {
    let pairs = pod.cni_args.split(';');
    let args: Vec<_> = pairs.filter_map(|pair| pair.split_once('=')).collect();
    let entry = json!({
        "kind": "cniCacheV1",
        "containerId": pod.container_id,
        "config": BASE64_STANDARD.encode(list.to_string()),
        "ifName": pod.ifname,
        "networkName": list["name"],
        "netns": pod.cni_netns,
        "cniArgs": args,
        "capabilityArgs": pod.capabilities,
        "result": result,
    });
    node.with_files(|| {
        fs::create_dir_all(DIRECTORY).expect("the node's tmpfs is writable");
        fs::write(file_of(list, pod), entry.to_string()).expect("the node's tmpfs is writable");
    });
}

pub(crate) fn remove(node: &Host, list: &Value, pod: &Pod) {
    // A DEL may be repeated.
    node.with_files(|| _ = fs::remove_file(file_of(list, pod)));
}
