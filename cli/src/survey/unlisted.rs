//! Networks that have no list on disk, as those of Nomad, Multus and Apptainer. Their running pods
//! show what they are.

use std::path::{Path, PathBuf};

use cleat_cni::json;
use cleat_engine::node::cache::Cached;
use cleat_engine::record::{Device, Record};
use cleat_ipam::config::DEFAULT_DATA_DIR;
use serde_json::{Value, json};

use super::network::Network;
use super::places::{Chooser, Places};
use super::snapshot::Survey;
use crate::runtime::List;

/// One network for each name that no list on disk has. The cache knows the whole list, and a record
/// only the plugins of ours, so the cache comes first. Of several entries, the newest counts.
pub fn find(survey: &Survey, places: &Places, records: &[Record]) -> Vec<Network> {
    let mut records: Vec<&Record> = records.iter().collect();
    records.sort_by_key(|record| std::cmp::Reverse(record.created));
    let mut cache: Vec<&Cached> = survey.node.cache().iter().collect();
    cache.sort_by_cached_key(|cached| {
        std::cmp::Reverse(cached.file.metadata().and_then(|it| it.modified()).ok())
    });

    let mut found: Vec<Network> = Vec::new();
    let is_new = |found: &[Network], name: &str| {
        let mut known = survey.networks.iter().chain(found);
        !known.any(|network| *network.list.name == *name)
    };
    for cached in cache {
        let name = &cached.owner.network;
        if is_new(&found, name) {
            let record = records.iter().find(|it| it.owner.network == *name);
            let path = plugin_path(survey, places, record.copied());
            found.extend(
                cached
                    .list()
                    .and_then(|list| network(&cached.file, list, path)),
            );
        }
    }
    for record in records.iter().copied() {
        if is_new(&found, &record.owner.network)
            && let Ok(file) = Record::path(&survey.node, &record.tag())
        {
            let path = plugin_path(survey, places, Some(record));
            found.extend(network(&file, list_of(record, &records), path));
        }
    }
    found
}

/// The `CNI_PATH` that the runtime has given a plugin of ours, or else the usual one.
fn plugin_path(survey: &Survey, places: &Places, record: Option<&Record>) -> Vec<PathBuf> {
    match record {
        Some(record) if !record.calls.path.is_empty() => record.calls.path.clone(),
        _ => places.plugin_path(Path::new(""), Chooser::FirstFile, &survey.cri),
    }
}

fn network(file: &Path, config: Value, plugin_path: Vec<PathBuf>) -> Option<Network> {
    let list = List::of_config(&config).ok()?;
    let network = Network::of(file, config, list, Chooser::ByName, plugin_path);
    // The list that only calls Multus, and containerd's for loopback, are no networks of pods.
    let mut plugins = network.stages.iter().filter_map(|stage| stage.plugin);
    plugins
        .any(|plugin| plugin.name != "loopback")
        .then_some(network)
}

/// A chained plugin that has had nothing to do for one pod is known from the records of others.
fn list_of(record: &Record, all: &[&Record]) -> Value {
    let mut configs = configs_of(record);
    let of_the_network = all
        .iter()
        .filter(|it| it.owner.network == record.owner.network);
    for other in of_the_network.filter(|it| it.device == record.device) {
        add_other_types(&mut configs, other.calls.configs.iter().cloned());
    }
    let version = configs.first().and_then(|first| first.get("cniVersion"));
    json!({"cniVersion": version, "name": record.owner.network, "plugins": configs})
}

/// The configs that the record has kept. One that is rebuilt, or of the first release, has none, and
/// then they are made up from what it does say.
pub fn configs_of(record: &Record) -> Vec<Value> {
    if record.device.is_none() || record.calls.result().is_some() {
        return record.calls.configs.clone();
    }
    let is_routed = record.masquerade.is_some() || record.ports.is_some();
    let mut config = match &record.device {
        Some(Device::BridgedVeth {
            bridge,
            gateway_link,
        }) => {
            let vlan = gateway_link.strip_prefix(&format!("{bridge}."));
            let vlan = vlan.and_then(|id| id.parse::<u16>().ok());
            json!({"type": "bridge", "bridge": bridge, "isGateway": is_routed, "vlan": vlan})
        }
        Some(Device::RoutedVeth) => json!({"type": "ptp"}),
        _ => return Vec::new(),
    };
    config["cniVersion"] = "1.0.0".into();
    if let Some(store) = &record.store {
        let directory = store.parent().unwrap_or(Path::new(DEFAULT_DATA_DIR));
        config["ipam"] = json!({"type": "host-local", "dataDir": directory.to_string_lossy()});
    }
    vec![config]
}

/// Adds each config whose `type` none has yet.
pub fn add_other_types(configs: &mut Vec<Value>, more: impl IntoIterator<Item = Value>) {
    for config in more {
        let plugin = json::get(&config, "type");
        let mut known = configs.iter();
        if !known.any(|known| json::get(known, "type") == plugin) {
            configs.push(config);
        }
    }
}
