//! One way in which the node is not as an ADD left it.

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub part: Part,
    /// A sentence for the operator.
    pub text: String,
    pub cure: Cure,
}

/// The part of an attachment that differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The bridge is missing.
    Bridge,
    BridgeState,
    /// The host link is down, or off its bridge.
    HostLink,
    Hairpin,
    /// Any other option of the bridge or of the pod's port, such as its VLAN.
    PortOptions,
    /// The port does not forward. That is usual in the first seconds of a spanning tree.
    PortState,
    /// The link that a pod's link is a child of.
    Master,
    Gateway,
    /// The node's route to the pod.
    NodeRoute,
    Forwarding,
    Mtu,
    Interface,
    Address,
    Route,
    Rules,
    /// The setting that lets host ports answer on 127.0.0.1.
    Loopback,
    /// What a chained plugin has set up on the node, other than rules.
    Limits,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cure {
    /// The repair puts it right, under the running pod.
    Repair,
    /// Only the operator can. This says how.
    ByHand(String),
    /// The pod or its runtime may have meant it, or it harms no traffic. Only CHECK reports it.
    None,
}

impl Difference {
    /// Something that the repair puts back.
    pub fn lost(part: Part, text: impl Into<String>) -> Difference {
        Difference {
            part,
            text: text.into(),
            cure: Cure::Repair,
        }
    }

    pub fn for_the_operator(part: Part, text: impl Into<String>, remedy: &str) -> Difference {
        Difference {
            cure: Cure::ByHand(remedy.into()),
            ..Difference::lost(part, text)
        }
    }

    /// A change that is no fault.
    pub fn changed(part: Part, text: impl Into<String>) -> Difference {
        Difference {
            cure: Cure::None,
            ..Difference::lost(part, text)
        }
    }
}

impl Part {
    pub fn is_in_the_pod(self) -> bool {
        matches!(self, Part::Interface | Part::Address | Part::Route)
    }

    /// CRI-O ends a pod whose CHECK fails, and a new pod would cure neither of these.
    pub fn fails_check(self) -> bool {
        !matches!(self, Part::PortState | Part::Master)
    }
}
