//! What a record says about the node's own firewall.

use serde::{Deserialize, Serialize};

use crate::node::Backend;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firewall {
    /// `None` on a node that has no firewall to open.
    pub opening: Option<Opening>,
    pub isolation: Option<Isolation>,
}

/// Where the pod's traffic is let through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Opening {
    /// In iptables' FORWARD chain, after the admin's chain of this name.
    Iptables(String),
    /// In firewalld's zone of this name.
    Firewalld(String),
}

/// Keeps the pods of other isolated bridges from reaching this bridge's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Isolation {
    pub bridge: String,
    /// Also keeps the bridge's pods from each other.
    pub within: bool,
    pub backend: Backend,
    /// The pods of other isolated bridges may still call this pod's host ports.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allows_host_ports: bool,
}
