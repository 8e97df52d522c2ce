//! The kinds of device that can carry a pod's interface.

use serde_json::Value;

/// What an interface plugin made for a pod. The table of plugins has a driver for each.
#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    /// A veth pair whose host link is a port of a bridge.
    BridgedVeth {
        bridge: String,
        /// The link that holds the gateways: the bridge, or its link into a VLAN.
        gateway_link: String,
    },
    /// A veth pair to whose host link the node routes the pod's addresses.
    RoutedVeth,
    /// A link that has no end on the node, such as the child of a master or a moved card.
    InPod {
        /// Says which driver it belongs to.
        kind: String,
        /// What that driver needs to compare the link, remove it or give it back.
        details: Value,
    },
}

impl Device {
    /// A link in the pod that its kind describes fully. `kind` is the kernel's name for that.
    pub fn of_kind(kind: &str) -> Device {
        Device::InPod {
            kind: kind.into(),
            details: Value::Null,
        }
    }

    /// Hardware that a program in the pod drives. The kernel shows neither it nor its addresses.
    pub fn without_link() -> Device {
        Device::of_kind("no link")
    }

    /// Whether the pod has a link on the node that is named after its tag.
    pub fn has_host_link(&self) -> bool {
        matches!(self, Device::BridgedVeth { .. } | Device::RoutedVeth)
    }

    /// The name of the bridge that the host link is a port of.
    pub fn bridge(&self) -> Option<&str> {
        match self {
            Device::BridgedVeth { bridge, .. } => Some(bridge),
            Device::RoutedVeth | Device::InPod { .. } => None,
        }
    }
}
