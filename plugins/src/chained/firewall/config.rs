//! The firewall plugin's keys, and what they call for on this node.

use cleat_cni::{Error, IfName, Outcome, Result};
use cleat_engine::node::{Backend, Node};
use cleat_engine::record::{Firewall, Isolation, Opening};
use cleat_engine::rules::iptables;
use cleat_net::Family;
use cleat_net::firewalld::Firewalld;
use cleat_net::iptables::flavours_dropping_forwarded;
use serde::Deserialize;

const DEFAULT_ADMIN_CHAIN: &str = "CNI-ADMIN";
const DEFAULT_ZONE: &str = "trusted";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    backend: Option<Program>,
    iptables_admin_chain_name: Option<String>,
    firewalld_zone: Option<String>,
    ingress_policy: Option<Policy>,
    #[serde(default)]
    allow_host_ports: bool,
}

/// What manages the node's firewall.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Program {
    Iptables,
    Firewalld,
    /// Lists give this to match portmap's backend. The reference takes it for no choice.
    Nftables,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Policy {
    Open,
    SameBridge,
    Isolated,
}

impl Keys {
    pub(super) fn firewall(&self, node: &Node, previous: &Outcome) -> Result<Firewall> {
        Ok(Firewall {
            opening: self.opening(node)?,
            isolation: self.isolation(previous)?,
        })
    }

    /// Without a `backend`, this is firewalld if it runs, or else iptables if it is installed.
    /// Otherwise there is nothing to open.
    pub(super) fn opening(&self, node: &Node) -> Result<Option<Opening>> {
        let admin_chain = self.iptables_admin_chain_name.as_deref();
        let admin_chain = admin_chain.unwrap_or(DEFAULT_ADMIN_CHAIN);
        iptables::check_chain_name("iptablesAdminChainName", admin_chain)?;

        let uses_firewalld = match self.backend {
            Some(Program::Firewalld) => true,
            Some(Program::Iptables) => false,
            Some(Program::Nftables) | None => Firewalld::find()?.is_some(),
        };
        if uses_firewalld {
            let zone = self.firewalld_zone.as_deref().unwrap_or(DEFAULT_ZONE);
            return Ok(Some(Opening::Firewalld(zone.into())));
        }
        // If FORWARD drops by default, a missing iptables must fail the ADD, and not cut the pod
        // off in silence.
        if iptables::is_installed() || forward_drops_by_default(node) {
            return Ok(Some(Opening::Iptables(admin_chain.into())));
        }
        Ok(None)
    }

    fn isolation(&self, previous: &Outcome) -> Result<Option<Isolation>> {
        let within = match self.ingress_policy {
            None | Some(Policy::Open) => return Ok(None),
            Some(Policy::SameBridge) => false,
            Some(Policy::Isolated) => true,
        };
        // The bridge plugin lists the bridge first.
        let first = previous.interfaces.first();
        let Some(bridge) = first.filter(|first| first.name.parse::<IfName>().is_ok()) else {
            let problem = "needs a bridge; list firewall after the bridge plugin";
            return Err(Error::config("ingressPolicy", problem));
        };
        let backend = if iptables::is_installed() {
            Backend::Iptables
        } else {
            Backend::Nftables
        };
        Ok(Some(Isolation {
            bridge: bridge.name.clone(),
            within,
            backend,
            allows_host_ports: self.allow_host_ports,
        }))
    }
}

fn forward_drops_by_default(node: &Node) -> bool {
    let Ok(nft) = node.nft() else {
        return false;
    };
    for family in Family::BOTH {
        if flavours_dropping_forwarded(nft, family).is_ok_and(|flavours| !flavours.is_empty()) {
            return true;
        }
    }
    false
}
