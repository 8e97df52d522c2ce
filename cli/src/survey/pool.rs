//! A lease store, with the ranges that its list gives it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{Call, NetworkName, Result, exec};
use cleat_ipam::RangeSet;
use cleat_ipam::config::DEFAULT_DATA_DIR;
use cleat_ipam::store::{self, Lease};
use cleat_plugins::attachment::{Record, reclaim};
use cleat_plugins::{Node, suite};

use super::{Network, Survey};

pub struct Pool {
    pub network: NetworkName,
    pub directory: PathBuf,
    /// A lease with no witness is dead if no namespace holds its address.
    pub wired: bool,
    /// Empty if no list describes the store.
    pub sets: Vec<RangeSet>,
    /// The call of the network's flannel plugin, which keeps a file for each container.
    pub flannel: Option<Call>,
    /// The names of the leases, which may be known where they cannot be read.
    pub leased: Option<Vec<IpAddr>>,
    pub leases: Vec<Lease>,
}

impl Pool {
    /// The stores that lists and records name, and any other in the default place.
    pub(super) fn all(survey: &Survey, records: &[Record]) -> Vec<Pool> {
        let listed = survey.networks.iter().filter_map(|network| {
            Some(Pool {
                sets: network
                    .ipam
                    .iter()
                    .flat_map(|ipam| ipam.sets.clone())
                    .collect(),
                flannel: network.stage("flannel").map(|stage| stage.call.clone()),
                ..Pool::new(network.store.clone()?, is_judgeable(survey, network))?
            })
        });
        let recorded = records
            .iter()
            .filter_map(|record| Pool::new(record.wire.as_ref()?.store.clone()?, true));
        let default = Path::new(DEFAULT_DATA_DIR);
        let others = survey
            .look("the leases", store::names(default))
            .unwrap_or_default();
        let others = others
            .iter()
            .map(|name| default.join(name))
            .filter(|directory| directory.is_dir());
        let mut seen = HashSet::new();
        let mut pools: Vec<Pool> = listed
            .chain(recorded)
            .chain(others.filter_map(|directory| Pool::new(directory, false)))
            .filter(|pool| {
                seen.insert(
                    pool.directory
                        .canonicalize()
                        .unwrap_or(pool.directory.clone()),
                )
            })
            .collect();
        for pool in &mut pools {
            survey.look("who holds the leases", pool.read(&survey.node));
        }
        pools
    }

    fn new(directory: PathBuf, wired: bool) -> Option<Pool> {
        let network = directory.file_name()?.to_str()?.parse().ok()?;
        let (sets, leased, leases) = Default::default();
        Some(Pool {
            network,
            directory,
            wired,
            sets,
            flannel: None,
            leased,
            leases,
        })
    }

    fn read(&mut self, node: &Node) -> Result<()> {
        self.leased = Some(
            store::names(&self.directory)?
                .iter()
                .filter_map(|name| name.parse().ok())
                .collect(),
        );
        self.leases = reclaim::locked_listing(node, &self.directory)?;
        Ok(())
    }

    /// How many addresses are leased: of one range set, or in all.
    pub fn used(&self, set: Option<&RangeSet>) -> Option<usize> {
        Some(
            self.leased
                .as_ref()?
                .iter()
                .filter(|ip| set.is_none_or(|set| set.range_of(**ip).is_some()))
                .count(),
        )
    }
}

/// Whether a census of namespaces can speak for the network's leases that have no witness.
fn is_judgeable(survey: &Survey, network: &Network) -> bool {
    // The reference's ptp takes its lease before it makes a link, so a running ADD would look dead.
    let is_linked_first = network.bridge().is_some()
        || (network.wiring.is_some()
            && exec::find("ptp", &network.plugin_path)
                .is_some_and(|file| suite::is_this_build(&file)));
    // A container that has the store mounted sees no pod at all. A node that is a container has their links.
    let has_links = match network.bridge() {
        Some(keys) => survey.link(keys.name()).is_some(),
        None => survey
            .links
            .iter()
            .any(|link| link.is_veth() && link.name.starts_with("veth")),
    };
    is_linked_first && (has_links || cleat_net::namespace::sees_every_process())
}
