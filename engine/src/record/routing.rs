//! What plugins have set up in the pod to route its interface apart from the others.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// Routes go with their link. These things stay in the pod until they are removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Routing {
    /// The index of the pod's interface. A later attachment may have its name.
    pub link: u32,
    pub source_rules: Vec<SourceRule>,
    /// The name of the VRF that the interface is in.
    pub vrf: Option<String>,
}

/// A routing rule: packets from `source` take the routes of `table`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceRule {
    pub source: IpAddr,
    pub table: u32,
}

/// Each plugin of a list removes only its own part of the routing.
#[derive(Clone, Copy, PartialEq)]
pub enum RoutingPart {
    SourceRules,
    Vrf,
}

impl Routing {
    pub fn is_empty(&self) -> bool {
        self.source_rules.is_empty() && self.vrf.is_none()
    }

    /// Takes `part` out, and returns it.
    pub fn take(&mut self, part: RoutingPart) -> Routing {
        let mut taken = Routing {
            link: self.link,
            ..Routing::default()
        };
        match part {
            RoutingPart::SourceRules => taken.source_rules.append(&mut self.source_rules),
            RoutingPart::Vrf => taken.vrf = self.vrf.take(),
        }
        taken
    }
}
