//! A lease store, with the ranges that its list gives it.

use std::net::IpAddr;
use std::path::PathBuf;

use cleat_cni::{Call, NetworkName, Result};
use cleat_engine::Node;
use cleat_engine::liveness::Unwitnessed;
use cleat_engine::teardown::reclaim_leases;
use cleat_ipam::RangeSet;
use cleat_ipam::files;
use cleat_ipam::leases::Lease;

pub struct Pool {
    pub network: NetworkName,
    pub directory: PathBuf,
    /// What to make of its leases that have no witness.
    pub unwitnessed: Unwitnessed,
    /// Empty if no list describes the store.
    pub sets: Vec<RangeSet>,
    /// The call of the network's flannel plugin, which keeps a file for each container.
    pub flannel: Option<Call>,
    /// The leased addresses. They come from the files' names, so they may be known where the files cannot be read.
    pub leased: Option<Vec<IpAddr>>,
    pub leases: Vec<Lease>,
}

impl Pool {
    /// A pool of which only the directory is known. Returns `None` if that is not named after a network.
    pub(super) fn at(directory: PathBuf) -> Option<Pool> {
        let network = directory.file_name()?.to_str()?.parse().ok()?;
        Some(Pool {
            network,
            directory,
            unwitnessed: Unwitnessed::Keep,
            sets: Vec::new(),
            flannel: None,
            leased: None,
            leases: Vec::new(),
        })
    }

    pub(super) fn read_leases(&mut self, node: &Node) -> Result<()> {
        let names = files::names(&self.directory)?;
        self.leased = Some(names.iter().filter_map(|name| name.parse().ok()).collect());
        self.leases = reclaim_leases::list_under_lock(node, &self.directory)?;
        Ok(())
    }

    /// How many addresses are leased: of one range set, or in all.
    pub fn used(&self, set: Option<&RangeSet>) -> Option<usize> {
        let leased = self.leased.as_ref()?;
        let Some(set) = set else {
            return Some(leased.len());
        };
        let in_set = leased.iter().filter(|ip| set.range_of(**ip).is_some());
        Some(in_set.count())
    }
}
