//! Finding the rules that a pod has in shared chains, and that the reference does not write: those
//! that drop its invalid packets, and those of `allowHostPorts`.

use std::net::IpAddr;

use cleat_cni::Cidr;
use cleat_net::iptables::Edit;

use super::chains::INVALID;
use crate::record::Tag;
use crate::rules::host_port::argument;

pub const CALLABLE_ENDING: &str = "-m comment --comment \"cleat: allowHostPorts\" -j RETURN";
const OWNER_LABEL: &str = "cleat: masquerading of ";

/// The comment of a pod's rules in the chain [`INVALID`].
pub fn owner_comment(tag: &Tag) -> String {
    format!("{OWNER_LABEL}{tag}")
}

/// The pods' rules in the chain [`INVALID`], each with its owner.
pub fn for_invalid_packets(mangle: &Edit) -> Vec<(String, Tag)> {
    let mut found = Vec::new();
    for rule in mangle.saved() {
        if rule.starts_with(INVALID)
            && let Some((_, rest)) = rule.split_once(OWNER_LABEL)
            && let Some(tag) = rest.split('"').next().and_then(Tag::parse)
        {
            found.push((rule.into(), tag));
        }
    }
    found
}

/// The rules of `allowHostPorts`, each with its pod's address.
pub fn for_host_ports(filter: &Edit) -> Vec<(String, IpAddr)> {
    let mut found = Vec::new();
    for rule in filter.saved() {
        if rule.ends_with(CALLABLE_ENDING)
            && let Some(pod) = argument(rule, "-d").or(argument(rule, "-s"))
            && let Ok(pod) = pod.parse::<Cidr>()
        {
            found.push((rule.into(), pod.ip()));
        }
    }
    found
}
