//! The firewalld backend: a pod's addresses as sources of a zone.

use cleat_cni::{Cidr, Code, Error, Errors, Result};
use cleat_net::firewalld::Firewalld;

use super::backend::{PortSharing, RuleBackend, Support};
use super::shared_addresses;
use crate::node::Node;
use crate::record::{Opening, Record};

pub(super) struct FirewalldBackend;

impl RuleBackend for FirewalldBackend {
    fn add(&self, _node: &Node, record: &Record, _sharing: PortSharing) -> Result<Support> {
        add_sources(record)?;
        Ok(Support::Supported)
    }

    fn remove(&self, node: &Node, going: &Record, _staying: &Record) -> Result<()> {
        if zone(going).is_none() {
            return Ok(());
        }
        remove_sources(&shared_addresses::with_own_openings(node, going)?)
    }

    fn missing(&self, _node: &Node, record: &Record) -> Result<Option<String>> {
        let Some(zone) = zone(record) else {
            return Ok(None);
        };
        let mut connection = Firewalld::find()?;
        for source in sources(record) {
            let is_present = match &mut connection {
                Some(firewalld) => firewalld.has_source(zone, &source)?,
                None => false,
            };
            if !is_present {
                let rule = format!("the source {source} of firewalld's zone {zone:?}");
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    fn restore(&self, _node: &Node, living: &[Record]) -> Result<()> {
        let mut errors = Errors::default();
        for record in living {
            errors.note(add_sources(record));
        }
        errors.finish()
    }
}

pub(super) fn add_sources(record: &Record) -> Result<()> {
    let Some(zone) = zone(record) else {
        return Ok(());
    };
    let Some(mut firewalld) = Firewalld::find()? else {
        return Err(Error::new(
            Code::TRY_AGAIN,
            "firewalld is not running; start it, or set the firewall plugin's backend to iptables",
        ));
    };
    for source in sources(record) {
        firewalld.add_source(zone, &source)?;
    }
    Ok(())
}

/// Takes the pod's addresses out of the zone that its record names, if it names one.
pub fn remove_sources(record: &Record) -> Result<()> {
    let Some(zone) = zone(record) else {
        return Ok(());
    };
    let Some(mut firewalld) = Firewalld::find()? else {
        // firewalld is not running, and its runtime settings ended with it.
        return Ok(());
    };
    for source in sources(record) {
        firewalld.remove_source(zone, &source)?;
    }
    Ok(())
}

fn zone(record: &Record) -> Option<&str> {
    match record.opening()? {
        Opening::Firewalld(zone) => Some(zone),
        Opening::Iptables(_) => None,
    }
}

fn sources(record: &Record) -> Vec<String> {
    let ips = record.ips().into_iter();
    ips.map(|ip| Cidr::host(ip).to_string()).collect()
}
