//! A pod's addresses as sources of a firewalld zone.

use cleat_cni::{Cidr, Code, Error, Result};
use cleat_net::firewalld::Firewalld;

use super::Opening;
use crate::attachment::Record;

fn zone(record: &Record) -> Option<&str> {
    match record.opening()? {
        Opening::Firewalld(zone) => Some(zone),
        Opening::Iptables(_) => None,
    }
}

fn sources(record: &Record) -> impl Iterator<Item = String> {
    record
        .addresses
        .iter()
        .map(|address| Cidr::host(address.ip()).to_string())
}

pub(crate) fn set(record: &Record, member: bool) -> Result<()> {
    let Some(zone) = zone(record) else {
        return Ok(());
    };
    match Firewalld::connect() {
        Some(mut firewalld) => {
            Ok(sources(record)
                .try_for_each(|source| firewalld.set_source(zone, &source, member))?)
        }
        None if member => Err(Error::new(
            Code::TRY_AGAIN,
            "firewalld is not running; start it, or set the firewall plugin's backend to iptables",
        )),
        // Its runtime settings ended with it.
        None => Ok(()),
    }
}

pub(super) fn missing(record: &Record) -> Result<Option<String>> {
    let Some(zone) = zone(record) else {
        return Ok(None);
    };
    let mut firewalld = Firewalld::connect();
    for source in sources(record) {
        if firewalld
            .as_mut()
            .map(|firewalld| firewalld.has_source(zone, &source))
            .transpose()?
            != Some(true)
        {
            return Ok(Some(format!(
                "the source {source} of firewalld's zone {zone:?}"
            )));
        }
    }
    Ok(None)
}
