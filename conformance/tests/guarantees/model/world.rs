//! Plays each round on a real node, and checks what must hold after it.

use std::fs;

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::{Host, Pod, at_once};

use super::plan::{Operation, SUBNETS};
use super::state::{Pods, Slot};
use crate::configs::{SMALL, SMALL_DUAL, keeping, sized, stem};
use crate::reach::assert_published;
use crate::scene::Scene;
use crate::started::Started;
use crate::tracer::Tracer;

const FIRST_PORT: u16 = 8000;

pub struct World {
    scene: Scene,
    outside: Host,
    pub pods: Pods,
    /// From a flush until the next whole ADD, host ports may be closed.
    is_flushed: bool,
}

/// An operation's effect on its slot.
struct Change {
    slot: usize,
    state: Slot,
}

impl World {
    pub fn new() -> Self {
        let scene = Scene::small(SMALL_DUAL);
        Self {
            outside: scene.outside(),
            scene,
            pods: Pods::default(),
            is_flushed: false,
        }
    }

    /// Performs a round's operations at once, and then notes what they did.
    pub fn play(&mut self, round: &[Operation]) {
        let changes = at_once(round, |operation| self.perform(operation, round));
        // A flush is last in its round, so no ADD beside it counts as its repair.
        for (operation, change) in round.iter().zip(changes) {
            self.note(operation);
            if let Some(change) = change {
                self.pods.slots[change.slot] = change.state;
            }
        }
    }

    fn perform(&self, operation: &Operation, round: &[Operation]) -> Option<Change> {
        match *operation {
            Operation::Add {
                slot,
                ref id,
                kill_at,
            } => {
                let state = self.add(slot, id, kill_at);
                Some(Change { slot, state })
            }
            Operation::Del { slot, kill_at } => {
                let state = self.del(self.pods.occupant(slot), kill_at);
                Some(Change { slot, state })
            }
            Operation::Vanish { slot, .. } => {
                self.scene.kill(self.pods.occupant(slot));
                let state = Slot::Empty;
                Some(Change { slot, state })
            }
            Operation::LateDel { index } => {
                let pod = &self.pods.awaiting_del[index];
                self.scene.del(&pod.with_netns(""));
                None
            }
            Operation::Gc { kill_at } => {
                self.gc(kill_at, round);
                None
            }
            Operation::Flush => {
                self.scene.run("nft flush ruleset");
                None
            }
            Operation::ChangeSubnet { .. } => None,
        }
    }

    /// Notes an operation's effects beyond its slot, while the slot still has its former pod.
    fn note(&mut self, operation: &Operation) {
        match *operation {
            Operation::Add { kill_at: None, .. } => self.is_flushed = false,
            Operation::Flush => self.is_flushed = true,
            Operation::Vanish { slot, del_is_lost } => {
                let pod = self.pods.occupant(slot).clone();
                if del_is_lost {
                    self.pods.lost.push(pod.container_id);
                } else {
                    self.pods.awaiting_del.push(pod);
                }
            }
            Operation::LateDel { index } => {
                self.pods.awaiting_del.remove(index);
            }
            Operation::ChangeSubnet { to } => {
                self.scene = self.scene.with_list(sized(SUBNETS[to], SMALL));
            }
            Operation::Add { .. } | Operation::Del { .. } | Operation::Gc { .. } => {}
        }
    }

    /// The runtime gives up on a call that it meant to kill, even if that call ended first.
    fn add(&self, slot: usize, id: &str, kill_at: Option<usize>) -> Slot {
        let port = host_port(slot);
        let pod = self
            .scene
            .pod(id)
            .publish(Tcp, port, 80)
            .publish(Udp, port, 53);
        let Some(step) = kill_at else {
            return Slot::Live(self.scene.attach(pod));
        };
        let mut tracer = Tracer::killing_at(step);
        let outcome = tracer.add(&self.scene.network, &pod);
        tracer.assert_killed_or_passed(outcome);
        Slot::Wounded(pod)
    }

    fn del(&self, pod: &Pod, kill_at: Option<usize>) -> Slot {
        let Some(step) = kill_at else {
            self.scene.del(pod);
            pod.vanish();
            return Slot::Empty;
        };
        let mut tracer = Tracer::killing_at(step);
        let outcome = tracer.del(&self.scene.network, pod);
        tracer.assert_killed_or_passed(outcome);
        Slot::Wounded(pod.clone())
    }

    /// The runtime lists every pod that it has or is starting.
    fn gc(&self, kill_at: Option<usize>, round: &[Operation]) {
        let mut valid: Vec<Pod> = self
            .pods
            .slots
            .iter()
            .filter_map(Slot::pod)
            .cloned()
            .collect();
        for operation in round {
            if let Operation::Add { id, .. } = operation {
                valid.push(Pod::new(self.scene.at(id, "")));
            }
        }
        let network = self.scene.modern();
        let Some(step) = kill_at else {
            network.gc_with(&keeping(&valid)).unwrap();
            return;
        };
        let mut tracer = Tracer::killing_at(step);
        let outcome = tracer.gc(&network, &keeping(&valid));
        tracer.assert_killed_or_passed(outcome);
    }

    /// No address is held twice, and every live pod has its leases and answers, also on its port.
    pub fn check_round(&self) {
        let live = self.pods.live();
        self.scene.assert_working(live.iter().map(|(_, pod)| *pod));
        for (slot, pod) in live {
            let owner = format!("{}\r\neth0", pod.container_id);
            for lease in pod.lease_files() {
                let text = fs::read_to_string(&lease).unwrap_or_default();
                assert_eq!(text, owner, "{}", lease.display());
            }
            if !self.is_flushed {
                assert_published(&self.outside, host_port(slot), pod.name());
            }
        }
    }

    /// With no DEL and no GC for the dead, the whole free range can be allocated.
    pub fn check_end(&self) {
        let mut running = vec![];
        for slot in &self.pods.slots {
            match slot {
                Slot::Live(pod) => running.push(pod.clone()),
                Slot::Wounded(pod) => self.scene.kill(pod),
                Slot::Empty => {}
            }
        }
        for subnets in SUBNETS {
            let held = running.iter().filter(|pod| lies_in(pod, subnets)).count();
            let scene = self.scene.with_list(sized(subnets, SMALL));
            let fillers = scene.assert_room_for(SMALL - held, &running);
            running.extend(fillers);
        }
        self.scene.assert_clean_without(&running);
    }
}

fn host_port(slot: usize) -> u16 {
    FIRST_PORT + slot as u16
}

/// Whether a pod's IPv4 address is in the first of these subnets.
fn lies_in(pod: &Started, subnets: &str) -> bool {
    pod.added.v4().to_string().starts_with(stem(subnets))
}
