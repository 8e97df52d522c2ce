//! What an interface plugin's config asks of the engine, beyond the device.

use cleat_cni::{Call, Cidr, Dns, Result, json};

use crate::node::{Backend, Node};
use crate::record::Ranges;
use crate::rules::choice::{self, Purpose};

/// The state in which ADD leaves the pod's interface.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkState {
    Up,
    /// It is left down, for the pod or its runtime to raise.
    LeftToThePod,
}

pub struct Plan {
    /// The config's `dns`.
    pub dns: Dns,
    /// Whether traffic that leaves the pod's subnet gets the node's address.
    pub masquerade: bool,
    /// The backend that the config chooses for that.
    pub masquerade_backend: Option<Backend>,
    /// The destinations that are left out of that.
    pub unmasqueraded: Ranges,
    /// Whether frames from the pod that carry another source MAC are dropped.
    pub spoof_guard: bool,
    pub link_state: LinkState,
}

impl Default for Plan {
    fn default() -> Plan {
        Plan {
            dns: Dns::default(),
            masquerade: false,
            masquerade_backend: None,
            unmasqueraded: Ranges::default(),
            spoof_guard: false,
            link_state: LinkState::Up,
        }
    }
}

impl Plan {
    /// The plan of a plugin that makes no rules.
    pub fn with_dns(dns: &Dns) -> Plan {
        Plan {
            dns: dns.clone(),
            ..Plan::default()
        }
    }

    /// Whether `dns` takes the place of the IPAM's DNS in the result. It does if it has a domain or
    /// any list, even an empty one.
    pub(crate) fn replaces_dns(&self, call: &Call) -> bool {
        if self.dns != Dns::default() {
            return true;
        }
        let Some(dns) = json::get(&call.config, "dns") else {
            return false;
        };
        let lists = ["nameservers", "search", "options"];
        lists.iter().any(|list| json::get(dns, list).is_some())
    }

    /// The backend that is to masquerade the pod, if it is to be masqueraded.
    pub fn masquerade_in(&self, node: &Node) -> Option<Backend> {
        if !self.masquerade {
            return None;
        }
        let chosen = self.masquerade_backend.or(node.settings.backend);
        Some(chosen.unwrap_or(Backend::Nftables))
    }

    /// The same for an ADD, which also heeds the node's own firewall.
    pub fn masquerade_for_new_pod(
        &self,
        node: &Node,
        addresses: &[Cidr],
    ) -> Result<Option<Backend>> {
        if !self.masquerade || self.masquerade_backend.is_some() {
            return Ok(self.masquerade_in(node));
        }
        let backend = choice::for_new_pod(node, Purpose::Masquerade, addresses)?;
        Ok(Some(backend))
    }
}
