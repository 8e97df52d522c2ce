//! What the runtime knows about its pods, and what the faults have done to each.

use std::collections::BTreeSet;

use cleat_conformance::configs::SMALL;
use cleat_conformance::started::Started;
use cleat_conformance::{Added, Pod};

use super::operation::{Maker, NewPod};

/// The state of a pod's host port and masquerade.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rules {
    Present,
    /// A fault has removed them, and the next ADD must restore them from the pod's record.
    Missing,
    /// Faults have removed them and their record, so nothing says what they were.
    Gone,
}

/// The pod in a slot.
#[derive(Clone)]
pub struct Tenant {
    pub pod: Pod,
    /// `None` once a call for the pod has been killed. Nothing is promised to it then.
    pub added: Option<Added>,
    pub maker: Maker,
    pub port: u16,
    pub rules: Rules,
    pub has_lease: bool,
    pub is_cut_off: bool,
    has_record: bool,
    is_in_saved_rules: bool,
}

impl Tenant {
    pub fn new(new: &NewPod, pod: Pod, added: Option<Added>) -> Self {
        Self {
            pod,
            added,
            maker: new.maker,
            port: new.port,
            rules: Rules::Present,
            has_lease: true,
            is_cut_off: false,
            has_record: new.maker != Maker::Reference,
            is_in_saved_rules: false,
        }
    }

    pub fn started(&self) -> Option<Started> {
        Some(Started {
            pod: self.pod.clone(),
            added: self.added.clone()?,
        })
    }

    fn lose_rules(&mut self) {
        if !self.has_record {
            self.rules = Rules::Gone;
        } else if self.rules == Rules::Present {
            self.rules = Rules::Missing;
        }
    }
}

/// A pod whose namespace has gone.
#[derive(Clone)]
pub struct Departed {
    pub pod: Pod,
    pub maker: Maker,
}

#[derive(Default)]
pub struct Pods {
    /// There are as many slots as addresses, so every ADD of Cleat's must succeed.
    pub slots: [Option<Tenant>; SMALL],
    /// Vanished pods whose DEL may come in a later round.
    pub awaiting_del: Vec<Departed>,
    /// Containers whose DEL was lost. They may come back under the same ID.
    pub lost: Vec<Departed>,
    /// The host ports of deleted pods, until another pod asks for them.
    pub closed_ports: BTreeSet<u16>,
    /// From a reload until the next ADD, the rules of deleted pods may be back.
    pub has_stale_rules: bool,
    /// Every pod that the reference has started.
    pub references: Vec<Pod>,
    /// A fault has parted some dead pod's rules from its lease. If the pod was the reference's, only
    /// a DEL then names them.
    pub has_untraceable_rules: bool,
}

impl Pods {
    pub fn tenant(&self, slot: usize) -> &Tenant {
        self.slots[slot].as_ref().expect("the slot is taken")
    }

    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.slots.iter().flatten()
    }

    fn tenants_mut(&mut self) -> impl Iterator<Item = &mut Tenant> {
        self.slots.iter_mut().flatten()
    }

    /// A whole ADD restores missing rules from the records, and missing records from the rules.
    pub fn note_repair(&mut self) {
        for tenant in self.tenants_mut() {
            if tenant.rules != Rules::Gone && tenant.maker != Maker::Reference {
                tenant.rules = Rules::Present;
                // Only its lease has the name of a vendor's pod.
                tenant.has_record |= tenant.maker == Maker::Cleat || tenant.has_lease;
            }
        }
    }

    pub fn note_flush(&mut self) {
        for tenant in self.tenants_mut() {
            tenant.lose_rules();
        }
    }

    pub fn note_saved_rules(&mut self) {
        for tenant in self.tenants_mut() {
            tenant.is_in_saved_rules = tenant.rules == Rules::Present;
        }
    }

    pub fn note_reloaded_rules(&mut self) {
        self.has_stale_rules = true;
        self.has_untraceable_rules = true;
        for tenant in self.tenants_mut() {
            if !tenant.is_in_saved_rules {
                tenant.lose_rules();
            }
        }
    }

    pub fn note_lost_records(&mut self) {
        for tenant in self.tenants_mut() {
            tenant.has_record = false;
            if tenant.rules == Rules::Missing {
                tenant.rules = Rules::Gone;
            }
        }
    }

    pub fn note_lost_store(&mut self) {
        self.has_untraceable_rules = true;
        for tenant in self.tenants_mut() {
            tenant.has_lease = false;
        }
    }

    pub fn note_deleted_bridge(&mut self) {
        for tenant in self.tenants_mut() {
            if tenant.maker != Maker::Vendor {
                tenant.is_cut_off = true;
            }
        }
    }
}
