//! Draws the operations of each round from a seed.

use fastrand::Rng;

use super::state::{Pods, Slot};
use crate::configs::{SMALL, SMALL_DUAL};

pub const SUBNETS: [&str; 3] = [
    SMALL_DUAL,
    "10.2.0.0/29 fd00:2::/125",
    "10.3.0.0/29 fd00:3::/125",
];

/// A call that is killed is killed at one of its first steps, up to this many.
const ADD_STEPS: usize = 50;
const DEL_STEPS: usize = 20;
const GC_STEPS: usize = 12;

#[derive(Debug)]
pub enum Operation {
    Add {
        slot: usize,
        id: String,
        kill_at: Option<usize>,
    },
    Del {
        slot: usize,
        kill_at: Option<usize>,
    },
    /// The namespace goes. The DEL is lost, or comes in a later round.
    Vanish {
        slot: usize,
        del_is_lost: bool,
    },
    /// The DEL of one of [`Pods::awaiting_del`].
    LateDel {
        index: usize,
    },
    Gc {
        kill_at: Option<usize>,
    },
    /// Later rounds use another of [`SUBNETS`].
    ChangeSubnet {
        to: usize,
    },
    Flush,
}

pub struct Planner {
    rng: Rng,
    adds: usize,
}

impl Planner {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            adds: 0,
        }
    }

    /// Up to three operations on different pods, and at times one on the node, which comes last.
    pub fn round(&mut self, pods: &mut Pods) -> Vec<Operation> {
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

    fn on_slot(&mut self, slot: usize, pods: &mut Pods) -> Operation {
        if let Slot::Empty = pods.slots[slot] {
            let id = self.container_id(pods);
            let kill_at = self.kill_point(ADD_STEPS);
            Operation::Add { slot, id, kill_at }
        } else if self.rng.bool() {
            let kill_at = self.kill_point(DEL_STEPS);
            Operation::Del { slot, kill_at }
        } else {
            let del_is_lost = self.rng.bool();
            Operation::Vanish { slot, del_is_lost }
        }
    }

    /// Of twelve rounds, one has a flush, one a subnet change, one a GC and three a late DEL.
    fn on_node(&mut self, pods: &Pods) -> Option<Operation> {
        match self.rng.u8(..12) {
            0 => Some(Operation::Flush),
            1 => {
                let to = self.rng.usize(..SUBNETS.len());
                Some(Operation::ChangeSubnet { to })
            }
            2 => {
                let kill_at = self.kill_point(GC_STEPS);
                Some(Operation::Gc { kill_at })
            }
            3..6 => {
                let index = self.rng.choice(0..pods.awaiting_del.len())?;
                Some(Operation::LateDel { index })
            }
            _ => None,
        }
    }

    /// A new ID or, at times, that of a container whose DEL was lost.
    fn container_id(&mut self, pods: &mut Pods) -> String {
        self.adds += 1;
        if self.one_in(4)
            && let Some(id) = pods.lost.pop()
        {
            return id;
        }
        format!("pod{}", self.adds)
    }

    /// The step at which to kill a call. Most calls are not killed.
    fn kill_point(&mut self, steps: usize) -> Option<usize> {
        if self.one_in(5) {
            Some(self.rng.usize(..steps))
        } else {
            None
        }
    }

    fn one_in(&mut self, times: u8) -> bool {
        self.rng.u8(..times) == 0
    }
}
