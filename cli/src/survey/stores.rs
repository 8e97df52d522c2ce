//! Finding the node's lease stores.

use std::collections::HashSet;
use std::path::Path;

use cleat_cni::exec;
use cleat_engine::liveness::Unwitnessed;
use cleat_engine::node::this_build;
use cleat_engine::record::Record;
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::files;

use super::network::Network;
use super::pool::Pool;
use super::snapshot::Survey;

/// Reads the stores that lists and records name, and any other in the default place.
pub fn read_all(survey: &Survey, records: &[Record]) -> Vec<Pool> {
    let mut pools = Vec::new();
    pools.extend(
        survey
            .all_networks()
            .filter_map(|network| of_list(survey, network)),
    );
    pools.extend(records.iter().filter_map(of_record));
    pools.extend(in_default_place(survey));

    // A store may be named several times, and by several paths. Its first mention says the most about it.
    let mut seen = HashSet::new();
    pools.retain(|pool| {
        let real_path = pool.directory.canonicalize();
        seen.insert(real_path.unwrap_or(pool.directory.clone()))
    });

    for pool in &mut pools {
        survey.look("who holds the leases", pool.read_leases(&survey.node));
    }
    pools
}

fn of_list(survey: &Survey, network: &Network) -> Option<Pool> {
    let mut pool = Pool::at(network.store.clone()?)?;
    if is_judgeable(survey, network) {
        pool.unwitnessed = Unwitnessed::JudgeByCensus;
    } else if network.makes_pod_links() {
        pool.unwitnessed = without_host_links();
    }
    if let Some(ipam) = &network.ipam {
        pool.sets = ipam.sets.clone();
    }
    pool.flannel = network.stage("flannel").map(|stage| stage.call.clone());
    Some(pool)
}

fn of_record(record: &Record) -> Option<Pool> {
    let mut pool = Pool::at(record.store.clone()?)?;
    if record.has_host_link() {
        pool.unwitnessed = Unwitnessed::JudgeByCensus;
    } else if record.has_pod_link() {
        pool.unwitnessed = without_host_links();
    }
    Some(pool)
}

/// Pods that have no link on the node are found only through their processes and mounts.
fn without_host_links() -> Unwitnessed {
    if cleat_net::namespace::sees_every_process() {
        Unwitnessed::JudgeByWholeCensus
    } else {
        Unwitnessed::Keep
    }
}

fn in_default_place(survey: &Survey) -> Vec<Pool> {
    let parent = Path::new(DEFAULT_DATA_DIR);
    let names = survey.look("the leases", files::names(parent));
    names
        .unwrap_or_default()
        .iter()
        .map(|name| parent.join(name))
        .filter(|directory| directory.is_dir())
        .filter_map(Pool::at)
        .collect()
}

/// Whether a census of namespaces can speak for the network's leases that have no witness.
fn is_judgeable(survey: &Survey, network: &Network) -> bool {
    if !makes_link_before_lease(network) {
        return false;
    }
    // A container that has the store mounted sees no pod at all. A node that is a container has their links.
    let has_links = match network.bridge() {
        Some(keys) => survey.link(keys.name()).is_some(),
        None => survey
            .links
            .iter()
            .any(|link| link.is_veth() && link.name.starts_with("veth")),
    };
    has_links || cleat_net::namespace::sees_every_process()
}

/// The reference's ptp takes its lease before it makes a link, so a running ADD would look dead.
fn makes_link_before_lease(network: &Network) -> bool {
    if network.veth_plugin.is_none() {
        return false;
    }
    if network.bridge().is_some() {
        return true;
    }
    let Some(ptp) = network.stage("ptp") else {
        return false;
    };
    exec::find(&ptp.name, &network.plugin_path).is_some_and(|file| this_build::is_copy(&file))
}
