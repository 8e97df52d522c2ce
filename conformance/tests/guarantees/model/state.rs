//! What the runtime knows about its pods.

use cleat_conformance::Pod;

use crate::configs::SMALL;
use crate::started::Started;

/// A place for one pod. Each has its own host port.
#[derive(Clone, Default)]
pub enum Slot {
    #[default]
    Empty,
    Live(Started),
    /// Its last call was killed. The namespace is still there.
    Wounded(Pod),
}

impl Slot {
    pub fn pod(&self) -> Option<&Pod> {
        match self {
            Self::Empty => None,
            Self::Live(started) => Some(started),
            Self::Wounded(pod) => Some(pod),
        }
    }
}

#[derive(Default)]
pub struct Pods {
    /// There are as many slots as addresses, so every ADD must succeed.
    pub slots: [Slot; SMALL],
    /// Vanished pods whose DEL may come in a later round.
    pub awaiting_del: Vec<Pod>,
    /// Containers whose DEL was lost. They may come back under the same ID.
    pub lost: Vec<String>,
}

impl Pods {
    pub fn occupant(&self, slot: usize) -> &Pod {
        self.slots[slot].pod().expect("the slot is taken")
    }

    /// The live pods, each with the number of its slot.
    pub fn live(&self) -> Vec<(usize, &Started)> {
        let mut live = vec![];
        for (slot, state) in self.slots.iter().enumerate() {
            if let Slot::Live(started) = state {
                live.push((slot, started));
            }
        }
        live
    }
}
