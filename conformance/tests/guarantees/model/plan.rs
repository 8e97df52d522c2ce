//! Draws the operations of each round from a seed.

use cleat_conformance::Backend;
use cleat_conformance::configs::SMALL;
use fastrand::Rng;

use super::mix::{Hazard, Mix};
use super::operation::{BootId, Caller, Listed, Maker, NewPod, Operation, SUBNET_CHOICES};
use super::state::Pods;

/// A call that is killed is killed at one of its first steps, up to this many.
const ADD_STEPS: usize = 50;
const DEL_STEPS: usize = 20;
const GC_STEPS: usize = 12;

/// Each slot has a host port, which its pods take over from each other.
const FIRST_SLOT_PORT: u16 = 8000;
/// The reference does not take a port from a dead pod, so each of its pods gets a new one.
const FIRST_REFERENCE_PORT: u16 = 9000;

pub struct Planner {
    mix: Mix,
    rng: Rng,
    adds: usize,
    reference_port: u16,
    has_saved_rules: bool,
}

impl Planner {
    pub fn new(mix: &Mix) -> Self {
        Self {
            mix: mix.clone(),
            rng: Rng::with_seed(mix.seed),
            adds: 0,
            reference_port: FIRST_REFERENCE_PORT,
            has_saved_rules: false,
        }
    }

    /// A fault alone; or up to three operations on different pods, and at times one on the node,
    /// which comes last.
    pub fn round(&mut self, pods: &mut Pods) -> Vec<Operation> {
        if let Some(fault) = self.fault() {
            return vec![fault];
        }
        let count = self.rng.usize(1..=3);
        let mut round = vec![];
        for slot in self.rng.choose_multiple(0..SMALL, count) {
            round.push(self.on_slot(slot, pods));
        }
        if let Some(operation) = self.on_node(pods) {
            round.push(operation);
        }
        round
    }

    /// These strike between calls. A call whose lock file or bridge is deleted under it may fail.
    fn fault(&mut self) -> Option<Operation> {
        match self.rng.u8(..24) {
            0 if self.mix.has(Hazard::LostRecords) => Some(Operation::LoseRecords),
            1 if self.mix.has(Hazard::LostStore) => Some(Operation::LoseStore),
            2 if self.mix.has(Hazard::DeletedBridge) => Some(Operation::DeleteBridge),
            3 | 4 if self.mix.has(Hazard::ReloadedRules) => Some(self.save_or_reload()),
            5 if !self.can_flush_during_calls() => Some(Operation::Flush),
            _ => None,
        }
    }

    fn save_or_reload(&mut self) -> Operation {
        if self.has_saved_rules && !self.one_in(3) {
            return Operation::ReloadRules;
        }
        self.has_saved_rules = true;
        Operation::SaveRules
    }

    /// The iptables programs fail if the chains that they have just read are gone.
    fn can_flush_during_calls(&self) -> bool {
        self.mix.backend == Backend::Nftables && !self.mix.has(Hazard::ReferencePods)
    }

    fn on_slot(&mut self, slot: usize, pods: &mut Pods) -> Operation {
        let Some(tenant) = &pods.slots[slot] else {
            return self.add(slot, pods);
        };
        if self.rng.bool() {
            let del_is_lost = self.rng.bool();
            return Operation::Vanish { slot, del_is_lost };
        }
        let mut caller = self.caller(DEL_STEPS);
        if tenant.maker == Maker::Vendor {
            caller.kill_at = None;
        }
        Operation::Del { slot, caller }
    }

    fn add(&mut self, slot: usize, pods: &mut Pods) -> Operation {
        let maker = self.maker(pods);
        let mut port = FIRST_SLOT_PORT + slot as u16;
        if maker == Maker::Reference {
            self.reference_port += 1;
            port = self.reference_port;
        }
        let id = self.container_id(maker, pods);
        let mut caller = self.caller(ADD_STEPS);
        if maker != Maker::Cleat {
            caller.kill_at = None;
        }
        let new = NewPod {
            slot,
            id,
            port,
            has_udp: self.one_in(4),
            maker,
        };
        Operation::Add(new, caller)
    }

    fn maker(&mut self, pods: &Pods) -> Maker {
        // The reference itself would give out the address of a pod that has lost its lease.
        let is_store_whole = pods.tenants().all(|tenant| tenant.has_lease);
        match self.rng.u8(..10) {
            0 | 1 if self.mix.has(Hazard::VendorPods) => Maker::Vendor,
            2 if self.mix.has(Hazard::ReferencePods) && is_store_whole => Maker::Reference,
            _ => Maker::Cleat,
        }
    }

    /// Of twelve rounds, one has a flush, one a subnet change, one a GC and three a late DEL.
    fn on_node(&mut self, pods: &Pods) -> Option<Operation> {
        match self.rng.u8(..12) {
            0 if self.can_flush_during_calls() => Some(Operation::Flush),
            1 => {
                let to = self.rng.usize(..SUBNET_CHOICES);
                Some(Operation::ChangeSubnet { to })
            }
            2 => {
                let listed = self.rng.choice([Listed::AllPods, Listed::Null])?;
                Some(Operation::Gc(listed, self.caller(GC_STEPS)))
            }
            3..6 => {
                let index = self.rng.choice(0..pods.awaiting_del.len())?;
                let boot_id = self.boot_id();
                Some(Operation::LateDel { index, boot_id })
            }
            _ => None,
        }
    }

    /// A new ID or, at times, that of a container whose DEL was lost. An ID has the seed in it,
    /// because a plugin can see the calls of other sequences in /proc.
    fn container_id(&mut self, maker: Maker, pods: &mut Pods) -> String {
        self.adds += 1;
        // Reloaded rules with no record cannot be told from those of a later pod of the same names.
        let is_ambiguous = self.has_saved_rules && self.mix.has(Hazard::LostRecords);
        let may_return = maker != Maker::Reference && !is_ambiguous;
        if self.one_in(4)
            && may_return
            && let Some(index) = pods.lost.iter().rposition(|lost| lost.maker == maker)
        {
            return pods.lost.remove(index).pod.container_id;
        }
        format!("pod{}-{}", self.adds, self.mix.seed)
    }

    /// Most calls are not killed.
    fn caller(&mut self, steps: usize) -> Caller {
        let mut kill_at = None;
        if self.one_in(5) {
            kill_at = Some(self.rng.usize(..steps));
        }
        let boot_id = self.boot_id();
        Caller { boot_id, kill_at }
    }

    fn boot_id(&mut self) -> BootId {
        if self.one_in(4) && self.mix.has(Hazard::OtherBootId) {
            BootId::Other
        } else {
            BootId::Real
        }
    }

    fn one_in(&mut self, times: u8) -> bool {
        self.rng.u8(..times) == 0
    }
}
