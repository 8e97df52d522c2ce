//! Naming some of an attachment's rules.

/// Each plugin of a list adds and removes only its own part of the rules.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parts {
    /// The interface plugin's: masquerading, and the check of the pod's MAC.
    pub interface: bool,
    /// Host ports.
    pub ports: bool,
    /// Openings in the node's firewall, and the isolation of bridges.
    pub firewall: bool,
}

impl Parts {
    pub const NONE: Parts = Parts {
        interface: false,
        ports: false,
        firewall: false,
    };
    pub const ALL: Parts = Parts {
        interface: true,
        ports: true,
        firewall: true,
    };
    pub const INTERFACE: Parts = Parts {
        interface: true,
        ..Parts::NONE
    };
    pub const PORTS: Parts = Parts {
        ports: true,
        ..Parts::NONE
    };
    pub const FIREWALL: Parts = Parts {
        firewall: true,
        ..Parts::NONE
    };

    #[must_use]
    pub fn without(self, other: Parts) -> Parts {
        Parts {
            interface: self.interface && !other.interface,
            ports: self.ports && !other.ports,
            firewall: self.firewall && !other.firewall,
        }
    }

    #[must_use]
    pub fn others(self) -> Parts {
        Parts::ALL.without(self)
    }
}
