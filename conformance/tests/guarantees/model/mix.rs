//! What a seed chooses for its whole sequence.

use std::env;

use cleat_conformance::Backend;
use cleat_conformance::vendor::Vendor;
use fastrand::Rng;

/// Something that only some sequences have. With all of them in every sequence, each fault would
/// clear away the state that another needs to do harm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hazard {
    LostRecords,
    LostStore,
    DeletedBridge,
    ReloadedRules,
    OtherBootId,
    VendorPods,
    ReferencePods,
}

impl Hazard {
    /// The share of the sequences that have it. The reference's plugins cost the most.
    fn percentage(self) -> u8 {
        match self {
            Hazard::VendorPods | Hazard::ReferencePods => 40,
            _ => 67,
        }
    }
}

const HAZARDS: [Hazard; 7] = [
    Hazard::LostRecords,
    Hazard::LostStore,
    Hazard::DeletedBridge,
    Hazard::ReloadedRules,
    Hazard::OtherBootId,
    Hazard::VendorPods,
    Hazard::ReferencePods,
];

/// Sequences whose seeds are closer than this have different subnets. Through /proc, a plugin sees
/// the pods of those that run beside its own.
const SUBNET_CYCLE: u64 = 250;

#[derive(Clone, Debug)]
pub struct Mix {
    pub seed: u64,
    pub backend: Backend,
    pub vendor: Vendor,
    pub hazards: Vec<Hazard>,
}

impl Mix {
    /// Every sixth seed has the iptables backend, whose calls cost far more. Every sequence has what
    /// `CLEAT_MODEL_WITH` names, and none has a hazard that `CLEAT_MODEL_WITHOUT` names.
    pub fn of(seed: u64) -> Self {
        let wanted = env::var("CLEAT_MODEL_WITH").unwrap_or_default();
        let unwanted = env::var("CLEAT_MODEL_WITHOUT").unwrap_or_default();
        let mut rng = Rng::with_seed(!seed);
        let mut hazards = vec![];
        for hazard in HAZARDS {
            let name = format!("{hazard:?}");
            let is_drawn = rng.u8(..100) < hazard.percentage();
            if (is_drawn || wanted.contains(&name)) && !unwanted.contains(&name) {
                hazards.push(hazard);
            }
        }
        let backend = if seed.is_multiple_of(6) || wanted.contains("Iptables") {
            Backend::Iptables
        } else {
            Backend::Nftables
        };
        let vendor = if rng.bool() {
            Vendor::Macvlan
        } else {
            Vendor::Ptp
        };
        Self {
            seed,
            backend,
            vendor,
            hazards,
        }
    }

    pub fn has(&self, hazard: Hazard) -> bool {
        self.hazards.contains(&hazard)
    }

    /// A small range in each family. Each number gives other ones.
    pub fn subnets(&self, number: usize) -> String {
        let second = 100 + number;
        let third = 1 + self.seed % SUBNET_CYCLE;
        format!("10.{second}.{third}.0/29 fd00:{second}:{third}::/125")
    }
}
