//! The particular addresses that a runtime asks for.

use std::net::IpAddr;
use std::str::FromStr;

use cleat_cni::{Call, Cidr, Error, Result, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::range_set::RangeSet;

/// The two lists of requested addresses that a config can hold.
pub(crate) struct InConfig<T> {
    /// `args.cni.ips`.
    pub args: Vec<T>,
    /// `runtimeConfig.ips`.
    pub runtime_config: Vec<T>,
}

impl<T: DeserializeOwned> InConfig<T> {
    pub fn read(call: &Call) -> Result<InConfig<T>> {
        Ok(InConfig {
            args: call.nested(&["args", "cni", "ips"])?.unwrap_or_default(),
            runtime_config: call.nested(&["runtimeConfig", "ips"])?.unwrap_or_default(),
        })
    }
}

/// For each range set, the address that `CNI_ARGS` or the config asks for, if any.
pub(crate) fn by_range_set(call: &Call, sets: &[RangeSet]) -> Result<Vec<Option<IpAddr>>> {
    let in_config = InConfig::read(call)?;
    let mut requests: Vec<Requested> = call.env.args.list("IP")?;
    requests.extend(in_config.args);
    requests.extend(in_config.runtime_config);

    let mut by_set = vec![None; sets.len()];
    for Requested(ip) in requests {
        let index = index_of_set(sets, ip)?;
        if by_set[index].is_some_and(|earlier| earlier != ip) {
            return Err(refused(ip, "is the second from one range set; request one"));
        }
        by_set[index] = Some(ip);
    }
    Ok(by_set)
}

/// The index of the range set that can give out `ip`.
fn index_of_set(sets: &[RangeSet], ip: IpAddr) -> Result<usize> {
    for (index, set) in sets.iter().enumerate() {
        let Some(range) = set.range_of(ip) else {
            continue;
        };
        if range.gateway == ip {
            return Err(refused(ip, "is the subnet's gateway; request another"));
        }
        return Ok(index);
    }
    Err(refused(ip, "is in none of the ranges; request one that is"))
}

fn refused(ip: IpAddr, problem: &str) -> Error {
    Error::config("ips", format!("the requested address {ip} {problem}"))
}

/// An address that may be written with or without a prefix length.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Requested(IpAddr);

impl FromStr for Requested {
    type Err = String;

    fn from_str(given: &str) -> Result<Requested, String> {
        if let Ok(ip) = given.parse::<IpAddr>() {
            return Ok(Requested(ip.to_canonical()));
        }
        if let Ok(cidr) = given.parse::<Cidr>() {
            return Ok(Requested(cidr.ip().to_canonical()));
        }
        let given = text::quoted(given);
        Err(format!("{given} is no IP address; write one like 10.1.0.5"))
    }
}

impl TryFrom<String> for Requested {
    type Error = String;

    fn try_from(given: String) -> Result<Requested, String> {
        given.parse()
    }
}
