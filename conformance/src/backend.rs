//! The two firewall backends.

use serde_json::json;

use crate::node::Node;
use crate::paths::SETTINGS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Nftables,
    Iptables,
}

impl Backend {
    pub const BOTH: [Self; 2] = [Self::Nftables, Self::Iptables];

    /// The name in the settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nftables => "nftables",
            Self::Iptables => "iptables",
        }
    }
}

impl Node {
    /// Replaces the node's settings with ones that choose this backend.
    pub fn use_backend(&self, backend: Backend) {
        self.write(SETTINGS, &json!({"backend": backend.name()}).to_string());
    }
}
