//! The config of host-local.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use cleat_cni::{Call, Cidr, Error, Result, Route, json};
use serde::Deserialize;

use crate::range::{Range, RangeConfig};
use crate::range_set::RangeSet;
use crate::{families, requested};

pub const DEFAULT_DATA_DIR: &str = "/var/lib/cni/networks";

/// The number of range sets is limited, because allocation compares each with the others, and a
/// pod gets an address from every one.
const MAX_RANGE_SETS: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    ipam: Option<Keys>,
    runtime_config: RuntimeConfig,
}

/// The keys under `ipam`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    subnet: Option<Cidr>,
    range_start: Option<IpAddr>,
    range_end: Option<IpAddr>,
    gateway: Option<IpAddr>,
    ranges: Vec<Vec<RangeConfig>>,
    routes: Vec<Route>,
    data_dir: Option<PathBuf>,
    resolv_conf: Option<PathBuf>,
}

/// The keys under `runtimeConfig`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuntimeConfig {
    ip_ranges: Vec<Vec<RangeConfig>>,
}

/// A config that has been checked.
#[derive(Clone, Debug)]
pub struct HostLocal {
    pub sets: Vec<RangeSet>,
    /// For each range set, the address that the caller asked for.
    pub requested: Vec<Option<IpAddr>>,
    pub routes: Vec<Route>,
    pub resolv_conf: Option<PathBuf>,
    /// The store's directory, `<dataDir>/<network>`.
    pub directory: PathBuf,
}

impl HostLocal {
    pub fn read(call: &Call) -> Result<HostLocal> {
        let config: Config = call.typed()?;
        let Some(keys) = config.ipam else {
            return Err(Error::config("ipam", "missing; give it a subnet or ranges"));
        };
        let sets = all_range_sets(&keys, &config.runtime_config)?;

        let subnet_of_each_set: Vec<Cidr> = sets
            .iter()
            .filter_map(|set| set.0.first())
            .map(|range| range.subnet)
            .collect();
        families::check_fit_in_result(call.version, "ipam.ranges", &subnet_of_each_set)?;

        let requested = requested::by_range_set(call, &sets)?;
        Ok(HostLocal {
            sets,
            requested,
            routes: keys.routes,
            resolv_conf: keys.resolv_conf,
            directory: directory(call)?,
        })
    }

    /// Reads the config outside an ADD. `None` means that it has no ranges of its own, and that
    /// the runtime supplies them with each ADD.
    pub fn read_ahead(call: &Call) -> Result<Option<HostLocal>> {
        let config: Config = call.typed()?;
        let has_own_ranges = config
            .ipam
            .is_some_and(|keys| keys.subnet.is_some() || !keys.ranges.is_empty());
        let runtime_gives_ranges = call.nested(&["capabilities", "ipRanges"]) == Ok(Some(true));
        if runtime_gives_ranges && !has_own_ranges {
            return Ok(None);
        }
        HostLocal::read(call).map(Some)
    }

    /// The ranges of all the sets.
    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.sets.iter().flat_map(|set| &set.0)
    }
}

/// The store's directory. This is all that DEL and GC read, so that a bad range cannot stop them.
pub fn directory(call: &Call) -> Result<PathBuf> {
    let directory = Path::new(data_dir(call)?).join(&*call.network);
    // Records keep this path for other processes, which run in other directories.
    Ok(std::path::absolute(directory)?)
}

fn data_dir(call: &Call) -> Result<&str> {
    let given = json::get(&call.config, "ipam").and_then(|ipam| json::get(ipam, "dataDir"));
    let Some(given) = given else {
        return Ok(DEFAULT_DATA_DIR);
    };
    match given.as_str() {
        Some("") => Ok(DEFAULT_DATA_DIR),
        Some(path) if !path.contains('\0') => Ok(path),
        _ => Err(Error::config(
            "ipam.dataDir",
            "expected the path of a directory, in quotes",
        )),
    }
}

/// The runtime's sets come first, then the old single range directly under `ipam`, then `ranges`.
fn all_range_sets(keys: &Keys, runtime: &RuntimeConfig) -> Result<Vec<RangeSet>> {
    let mut sets = range_sets("runtimeConfig.ipRanges", &runtime.ip_ranges)?;
    if keys.subnet.is_some() {
        let single = RangeConfig {
            subnet: keys.subnet,
            range_start: keys.range_start,
            range_end: keys.range_end,
            gateway: keys.gateway,
        };
        sets.push(RangeSet(vec![Range::new(&single, "ipam")?]));
    }
    sets.extend(range_sets("ipam.ranges", &keys.ranges)?);

    if sets.is_empty() {
        let problem = "no IP ranges specified; give ipam a subnet or ranges";
        return Err(Error::config("ipam.ranges", problem));
    }
    if sets.len() > MAX_RANGE_SETS {
        let problem = format!("more than {MAX_RANGE_SETS} range sets; use fewer");
        return Err(Error::config("ipam.ranges", problem));
    }
    check_no_overlap(&sets)?;
    Ok(sets)
}

/// Checks the list of range sets at the config's `key`.
fn range_sets(key: &str, configs: &[Vec<RangeConfig>]) -> Result<Vec<RangeSet>> {
    let mut sets = Vec::new();
    for (index, config) in configs.iter().enumerate() {
        sets.push(range_set(&format!("{key}[{index}]"), config)?);
    }
    Ok(sets)
}

/// Checks the range set at the config's `key`.
fn range_set(key: &str, configs: &[RangeConfig]) -> Result<RangeSet> {
    let mut ranges = Vec::new();
    for (index, config) in configs.iter().enumerate() {
        ranges.push(Range::new(config, &format!("{key}[{index}]"))?);
    }
    if ranges.is_empty() {
        let problem = "empty range set; give it a subnet, or remove it";
        return Err(Error::config(key, problem));
    }
    let has_ipv4 = ranges.iter().any(|range| range.subnet.is_ipv4());
    let has_ipv6 = ranges.iter().any(|range| !range.subnet.is_ipv4());
    if has_ipv4 && has_ipv6 {
        let problem = "mixed address families; give IPv4 and IPv6 a range set each";
        return Err(Error::config(key, problem));
    }
    Ok(RangeSet(ranges))
}

fn check_no_overlap(sets: &[RangeSet]) -> Result<()> {
    let mut ranges: Vec<&Range> = sets.iter().flat_map(|set| &set.0).collect();
    ranges.sort_by_key(|range| range.start);
    for neighbours in ranges.windows(2) {
        if let [low, high] = neighbours
            && low.end >= high.start
        {
            let problem = format!("{low} overlaps {high}; make them distinct");
            return Err(Error::config("ipam.ranges", problem));
        }
    }
    Ok(())
}
