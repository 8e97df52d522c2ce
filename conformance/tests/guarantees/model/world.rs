//! Plays each round on a real node.

use std::path::Path;
use std::sync::{PoisonError, RwLock};

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::configs::keeping;
use cleat_conformance::reach::serving_outside;
use cleat_conformance::scene::Scene;
use cleat_conformance::{Backend, Failure, Host, Pod, at_once};
use serde_json::json;

use super::mix::{Hazard, Mix};
use super::operation::{Caller, Listed, Maker, NewPod, Operation};
use super::rulesets::SavedRules;
use super::runtimes::Runtimes;
use super::state::{Departed, Pods, Tenant};
use cleat_conformance::tracer::Tracer;

pub struct World {
    pub mix: Mix,
    pub runtimes: Runtimes,
    pub outside: Host,
    pub pods: Pods,
    saved_rules: SavedRules,
    /// Each operation shares this. An ADD that is tried again has it alone.
    floor: RwLock<()>,
}

impl World {
    pub fn new(mix: &Mix) -> Self {
        let runtimes = Runtimes::new(mix);
        Self {
            mix: mix.clone(),
            outside: serving_outside(runtimes.usual()),
            runtimes,
            pods: Pods::default(),
            saved_rules: SavedRules::default(),
            floor: RwLock::default(),
        }
    }

    pub fn node(&self) -> &Scene {
        self.runtimes.usual()
    }

    /// Performs a round's operations at once, and then notes what they did.
    pub fn play(&mut self, round: &[Operation]) {
        let newcomers = at_once(round, |operation| self.perform(operation, round));
        for (operation, newcomer) in round.iter().zip(newcomers) {
            self.note(operation, newcomer);
        }
        // An ADD beside a flush may have come first, so it does not count as the repair.
        let has_flush = matches!(round.last(), Some(Operation::Flush));
        if round.iter().any(is_whole_add_of_cleats) && !has_flush {
            self.pods.note_repair();
            // Until the reference's ADD has ended, its pod may be the one that a stale chain leads to.
            if !round.iter().any(is_add_of_the_references) {
                self.pods.has_stale_rules = false;
            }
        }
    }

    /// Returns the pod that an ADD has brought.
    fn perform(&self, operation: &Operation, round: &[Operation]) -> Option<Tenant> {
        let shared = self.floor.read().unwrap_or_else(PoisonError::into_inner);
        let node = self.node();
        match *operation {
            Operation::Add(ref new, caller) => {
                let failure = match self.add(new, caller) {
                    Ok(tenant) => return Some(tenant),
                    Err(failure) => failure,
                };
                // The reference fails on a range full of the dead, and on a changed subnet.
                if new.maker == Maker::Reference {
                    return None;
                }
                assert!(self.is_excused(new, &failure, round), "{new:?}: {failure}");
                drop(shared);
                let _alone = self.floor.write().unwrap_or_else(PoisonError::into_inner);
                return Some(self.add(new, caller).expect("nothing runs beside this ADD"));
            }
            Operation::Del { slot, caller } => self.del(self.pods.tenant(slot), caller),
            Operation::Vanish { slot, .. } => self.kill(self.pods.tenant(slot)),
            Operation::LateDel { index, boot_id } => {
                let Departed { pod, maker } = &self.pods.awaiting_del[index];
                self.runtimes
                    .for_del(*maker, boot_id)
                    .del(&pod.with_netns(""));
            }
            Operation::Gc(listed, caller) => self.gc(listed, caller, round),
            Operation::Flush => {
                node.run("nft flush ruleset");
            }
            Operation::ReloadRules => self.saved_rules.reload(node),
            Operation::LoseRecords => node.lose_records(),
            Operation::LoseStore if self.needs_the_cache() => node.lose_only_leases(),
            Operation::LoseStore => node.lose_store(),
            Operation::DeleteBridge => {
                if Path::new("/sys/class/net/cni0").exists() {
                    node.run("ip link del cni0");
                }
            }
            Operation::ChangeSubnet { .. } | Operation::SaveRules => {}
        }
        None
    }

    fn note(&mut self, operation: &Operation, newcomer: Option<Tenant>) {
        let pods = &mut self.pods;
        match *operation {
            Operation::Add(ref new, _) => {
                pods.closed_ports.remove(&new.port);
                if let Some(tenant) = &newcomer
                    && new.maker == Maker::Reference
                {
                    pods.references.push(tenant.pod.clone());
                }
                pods.slots[new.slot] = newcomer;
            }
            Operation::Del { slot, caller } => {
                let mut tenant = pods.slots[slot].take().expect("the slot is taken");
                if caller.kill_at.is_some() {
                    tenant.added = None;
                    pods.slots[slot] = Some(tenant);
                } else if tenant.added.is_some() && tenant.maker != Maker::Reference {
                    pods.closed_ports.insert(tenant.port);
                }
            }
            Operation::Vanish { slot, del_is_lost } => {
                let Tenant { pod, maker, .. } = pods.slots[slot].take().expect("the slot is taken");
                if del_is_lost {
                    pods.lost.push(Departed { pod, maker });
                } else {
                    pods.awaiting_del.push(Departed { pod, maker });
                }
            }
            Operation::LateDel { index, .. } => {
                pods.awaiting_del.remove(index);
            }
            Operation::Gc(..) => {}
            Operation::ChangeSubnet { to } => self.runtimes.change_subnets(&self.mix.subnets(to)),
            Operation::Flush => pods.note_flush(),
            Operation::SaveRules => {
                pods.note_saved_rules();
                self.saved_rules = SavedRules::of(self.node());
            }
            Operation::ReloadRules => pods.note_reloaded_rules(),
            Operation::LoseRecords => pods.note_lost_records(),
            Operation::LoseStore => pods.note_lost_store(),
            Operation::DeleteBridge => pods.note_deleted_bridge(),
        }
    }

    /// The runtime gives up on a call that it meant to kill, even if that call ended first. After a
    /// failure it sends DEL.
    fn add(&self, new: &NewPod, caller: Caller) -> Result<Tenant, Failure> {
        let scene = self.runtimes.for_add(new.maker, caller.boot_id);
        let mut pod = scene.pod(&new.id).publish(Tcp, new.port, 80);
        if new.has_udp {
            pod = pod.publish(Udp, new.port, 53);
        }
        let failure = if let Some(step) = caller.kill_at {
            let mut tracer = Tracer::killing_at(step);
            match tracer.add(&scene.network, &pod) {
                Err(failure) if !tracer.acted() => failure,
                _ => return Ok(Tenant::new(new, pod, None)),
            }
        } else {
            match scene.try_attach(pod.clone()) {
                Ok(started) => return Ok(Tenant::new(new, pod, Some(started.added))),
                Err(failure) => failure,
            }
        };
        self.runtimes.for_del(new.maker, caller.boot_id).del(&pod);
        self.outside.watch_killing(&pod);
        Err(failure)
    }

    /// Only the runtime's cache tells a pod of the reference's from a deleted one whose chain a reload
    /// has brought back. The `rival_chains` tests show what happens without it.
    fn needs_the_cache(&self) -> bool {
        let mut tenants = self.pods.tenants();
        self.mix.has(Hazard::ReloadedRules)
            && tenants.any(|tenant| tenant.maker == Maker::Reference)
    }

    /// Whether another operation of the round can have made this ADD fail.
    fn is_excused(&self, new: &NewPod, failure: &Failure, round: &[Operation]) -> bool {
        if self.is_held_by_a_returning_container(failure, round) {
            return true;
        }
        if new.maker == Maker::Vendor {
            // The vendor's DEL frees the address first, and only then removes its link and route.
            return round.iter().any(|other| match *other {
                Operation::Del { slot, .. } => self.pods.tenant(slot).maker == Maker::Vendor,
                _ => false,
            });
        }
        if failure.message.contains("host port") {
            return self.pods.has_stale_rules && round.iter().any(is_add_of_the_references);
        }
        // While some veth shows no address yet, none of the reference's leases is provably dead.
        let is_full = failure.message.contains("no IP addresses available");
        is_full && self.mix.has(Hazard::ReferencePods) && round.len() > 1
    }

    /// Whether a port was refused for a reloaded chain of a container that a vendor is starting again in
    /// this round. The `rival_chains` tests show that case.
    fn is_held_by_a_returning_container(&self, failure: &Failure, round: &[Operation]) -> bool {
        let is_named = |other: &Operation| match other {
            Operation::Add(pod, _) if pod.maker == Maker::Vendor => {
                let holder = format!("is held by container {:.12};", pod.id);
                failure.message.contains(&holder)
            }
            _ => false,
        };
        self.mix.backend == Backend::Iptables
            && self.mix.has(Hazard::ReloadedRules)
            && round.iter().any(is_named)
    }

    fn del(&self, tenant: &Tenant, caller: Caller) {
        let scene = self.runtimes.for_del(tenant.maker, caller.boot_id);
        let Some(step) = caller.kill_at else {
            scene.del(&tenant.pod);
            tenant.pod.vanish();
            return;
        };
        let mut tracer = Tracer::killing_at(step);
        let outcome = tracer.del(&scene.network, &tenant.pod);
        tracer.assert_killed_or_passed(outcome);
    }

    /// Ends a pod with no DEL. Where its host link can show the namespace's end, no `ip` is run.
    pub fn kill(&self, tenant: &Tenant) {
        match &tenant.added {
            Some(added) if tenant.maker == Maker::Cleat => {
                tenant.pod.vanish();
                self.node().await_removal(added.host_link());
            }
            _ => self.outside.watch_killing(&tenant.pod),
        }
    }

    fn gc(&self, listed: Listed, caller: Caller, round: &[Operation]) {
        let keys = match listed {
            Listed::AllPods => keeping(&self.all_pods(round)),
            Listed::Null => json!({"cni.dev/valid-attachments": null}),
        };
        let network = self.runtimes.for_del(Maker::Cleat, caller.boot_id).modern();
        let Some(step) = caller.kill_at else {
            network.gc_with(&keys).unwrap();
            return;
        };
        let mut tracer = Tracer::killing_at(step);
        let outcome = tracer.gc(&network, &keys);
        tracer.assert_killed_or_passed(outcome);
    }

    /// Every pod that the runtime has or is starting.
    fn all_pods(&self, round: &[Operation]) -> Vec<Pod> {
        let mut pods = vec![];
        for tenant in self.pods.tenants() {
            pods.push(tenant.pod.clone());
        }
        for operation in round {
            if let Operation::Add(new, _) = operation {
                pods.push(Pod::new(self.node().at(&new.id, "")));
            }
        }
        pods
    }
}

fn is_whole_add_of_cleats(operation: &Operation) -> bool {
    match operation {
        Operation::Add(new, caller) => new.maker == Maker::Cleat && caller.kill_at.is_none(),
        _ => false,
    }
}

fn is_add_of_the_references(operation: &Operation) -> bool {
    matches!(operation, Operation::Add(new, _) if new.maker == Maker::Reference)
}
