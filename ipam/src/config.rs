//! The config of host-local.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use cleat_cni::{Call, Cidr, Error, Result, Route, Version, json};
use serde::Deserialize;

use crate::range::{Range, RangeConfig, RangeSet};

pub const DEFAULT_DATA_DIR: &str = "/var/lib/cni/networks";
/// Allocation compares each range set with the others, and a pod gets an address from every one.
const MAX_RANGE_SETS: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    ipam: Option<Keys>,
    runtime_config: Runtime,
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Runtime {
    ip_ranges: Vec<Vec<RangeConfig>>,
}

/// The addresses that a runtime asks for under `args.cni.ips` and under `runtimeConfig.ips`.
pub(crate) fn requested_in_config<T: for<'a> Deserialize<'a>>(call: &Call) -> Result<[Vec<T>; 2]> {
    let list = |path: &[&str]| call.nested(path).map(Option::unwrap_or_default);
    Ok([
        list(&["args", "cni", "ips"])?,
        list(&["runtimeConfig", "ips"])?,
    ])
}

/// An address, with or without a prefix length.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Requested(IpAddr);

impl FromStr for Requested {
    type Err = String;

    fn from_str(text: &str) -> Result<Requested, String> {
        let ip = text.parse().or_else(|_| text.parse().map(Cidr::ip));
        let problem = |_| {
            format!(
                "{} is no IP address; write one like 10.1.0.5",
                cleat_cni::text::quoted(text)
            )
        };
        ip.map(|ip| Requested(ip.to_canonical())).map_err(problem)
    }
}

impl TryFrom<String> for Requested {
    type Error = String;

    fn try_from(text: String) -> Result<Requested, String> {
        text.parse()
    }
}

#[derive(Clone, Debug)]
pub struct HostLocal {
    pub sets: Vec<RangeSet>,
    /// For each range set, the address that the caller asked for.
    pub requested: Vec<Option<IpAddr>>,
    pub routes: Vec<Route>,
    pub resolv_conf: Option<PathBuf>,
    /// `<dataDir>/<network>`.
    pub directory: PathBuf,
}

impl HostLocal {
    pub fn read(call: &Call) -> Result<HostLocal> {
        let config: Config = call.typed()?;
        let keys = config
            .ipam
            .ok_or_else(|| Error::config("ipam", "missing; give it a subnet or ranges"))?;
        let sets = range_sets(&keys, &config.runtime_config)?;
        one_per_family_in_old_versions(
            call.version,
            "ipam.ranges",
            sets.iter()
                .flat_map(|set| set.0.first())
                .map(|range| range.subnet),
        )?;
        let mut requested = vec![None; sets.len()];
        let [in_args, in_runtime] = requested_in_config(call)?;
        for Requested(ip) in call
            .env
            .args
            .list("IP")?
            .into_iter()
            .chain(in_args)
            .chain(in_runtime)
        {
            let refused = |problem: &str| {
                Err(Error::config(
                    "ips",
                    format!("the requested address {ip} {problem}"),
                ))
            };
            let found = sets
                .iter()
                .zip(&mut requested)
                .find_map(|(set, slot)| Some((set.range_of(ip)?, slot)));
            match found {
                None => return refused("is in none of the ranges; request one that is"),
                Some((range, _)) if range.gateway == ip => {
                    return refused("is the subnet's gateway; request another");
                }
                Some((_, Some(other))) if *other != ip => {
                    return refused("is the second from one range set; request one");
                }
                Some((_, slot)) => *slot = Some(ip),
            }
        }
        Ok(HostLocal {
            sets,
            requested,
            routes: keys.routes,
            resolv_conf: keys.resolv_conf,
            directory: directory(call)?,
        })
    }

    /// For a look before any ADD. `None` means that the ranges come only with an ADD, from the runtime.
    pub fn read_ahead(call: &Call) -> Result<Option<HostLocal>> {
        let listed = call
            .typed::<Config>()?
            .ipam
            .is_some_and(|keys| keys.subnet.is_some() || !keys.ranges.is_empty());
        let from_runtime = call.nested(&["capabilities", "ipRanges"]) == Ok(Some(true));
        (listed || !from_runtime)
            .then(|| HostLocal::read(call))
            .transpose()
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.sets.iter().flat_map(|set| &set.0)
    }
}

/// The store's directory. This is all that DEL and GC read, so that a bad range cannot stop them.
pub fn directory(call: &Call) -> Result<PathBuf> {
    let given = json::get(&call.config, "ipam").and_then(|ipam| json::get(ipam, "dataDir"));
    let data_dir = match given.map(|value| value.as_str()) {
        None | Some(Some("")) => DEFAULT_DATA_DIR,
        Some(Some(path)) if !path.contains('\0') => path,
        Some(_) => {
            return Err(Error::config(
                "ipam.dataDir",
                "expected the path of a directory, in quotes",
            ));
        }
    };
    // Records keep this path for other processes, which run in other directories.
    Ok(std::path::absolute(
        Path::new(data_dir).join(&*call.network),
    )?)
}

/// The runtime's sets come first, then the old top-level range, then `ranges`.
fn range_sets(keys: &Keys, runtime: &Runtime) -> Result<Vec<RangeSet>> {
    let listed = |key: &'static str, sets: &[Vec<RangeConfig>]| -> Result<Vec<RangeSet>> {
        sets.iter()
            .enumerate()
            .map(|(index, set)| range_set(&format!("{key}[{index}]"), set))
            .collect()
    };
    let mut sets = listed("runtimeConfig.ipRanges", &runtime.ip_ranges)?;
    if keys.subnet.is_some() {
        let Keys {
            subnet,
            range_start,
            range_end,
            gateway,
            ..
        } = *keys;
        sets.push(RangeSet(vec![Range::new(
            &RangeConfig {
                subnet,
                range_start,
                range_end,
                gateway,
            },
            "ipam",
        )?]));
    }
    sets.extend(listed("ipam.ranges", &keys.ranges)?);
    if sets.is_empty() {
        return Err(Error::config(
            "ipam.ranges",
            "no IP ranges specified; give ipam a subnet or ranges",
        ));
    }
    if sets.len() > MAX_RANGE_SETS {
        return Err(Error::config(
            "ipam.ranges",
            format!("more than {MAX_RANGE_SETS} range sets; use fewer"),
        ));
    }
    let mut ranges: Vec<&Range> = sets.iter().flat_map(|set| &set.0).collect();
    ranges.sort_by_key(|range| range.start);
    match ranges
        .iter()
        .zip(&ranges[1..])
        .find(|(low, high)| low.end >= high.start)
    {
        Some((low, high)) => Err(Error::config(
            "ipam.ranges",
            format!("{low} overlaps {high}; make them distinct"),
        )),
        None => Ok(sets),
    }
}

fn range_set(key: &str, configs: &[RangeConfig]) -> Result<RangeSet> {
    let ranges = configs
        .iter()
        .enumerate()
        .map(|(index, range)| Range::new(range, &format!("{key}[{index}]")));
    let ranges: Vec<Range> = ranges.collect::<Result<_>>()?;
    let first = ranges
        .first()
        .ok_or_else(|| Error::config(key, "empty range set; give it a subnet, or remove it"))?;
    if ranges
        .iter()
        .any(|range| range.subnet.is_ipv4() != first.subnet.is_ipv4())
    {
        return Err(Error::config(
            key,
            "mixed address families; give IPv4 and IPv6 a range set each",
        ));
    }
    Ok(RangeSet(ranges))
}

pub(crate) fn one_per_family_in_old_versions(
    version: Version,
    key: &str,
    addresses: impl Iterator<Item = Cidr>,
) -> Result<()> {
    let (ipv4, ipv6): (Vec<_>, Vec<_>) = addresses.partition(|address| address.is_ipv4());
    if version < Version::V0_3_0 && ipv4.len().max(ipv6.len()) > 1 {
        return Err(Error::config(
            key,
            format!("cniVersion {version} allows one address per family; use 0.3.0 or later"),
        ));
    }
    Ok(())
}
