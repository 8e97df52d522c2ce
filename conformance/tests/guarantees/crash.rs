//! ADD, DEL and GC are killed in place of each of their state-changing system calls in turn.
//! The runtime then goes on with a DEL, with a retry, or with neither.

use cleat_conformance::Protocol::{Tcp, Udp};
use cleat_conformance::configs::{OTHER, SMALL_DUAL, keeping, sized};
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::{Host, Pod, lists};
use serde_json::Value;

use cleat_conformance::tracer::{Tracer, at_every_step};

const PORT: u16 = 8080;
const BYSTANDERS_PORT: u16 = 9090;

/// Whether another pod runs beside the victim.
#[derive(Clone, Copy)]
enum Company {
    Alone,
    WithBystander,
}

/// A node on which the victim's address is the only one that no bystander holds.
struct Trial {
    scene: Scene,
    outside: Host,
    bystanders: Vec<Started>,
    victim: Pod,
}

impl Trial {
    fn new(company: Company) -> Self {
        let addresses = match company {
            Company::Alone => 1,
            Company::WithBystander => 2,
        };
        let scene = Scene::new(sized(SMALL_DUAL, addresses));
        let outside = scene.outside();
        let bystanders = match company {
            Company::Alone => vec![],
            Company::WithBystander => vec![scene.start_on("bystander", BYSTANDERS_PORT)],
        };
        let victim = publisher(&scene, "victim");
        Self {
            scene,
            outside,
            bystanders,
            victim,
        }
    }

    /// The keys of a GC that lists the bystanders and not the victim.
    fn gc_keys(&self) -> Value {
        keeping(self.bystanders.iter().map(|started| &started.pod))
    }

    fn assert_bystanders_work(&self) {
        self.scene.assert_working(&self.bystanders);
        for bystander in &self.bystanders {
            assert_published(&self.outside, BYSTANDERS_PORT, bystander.name());
        }
    }

    /// The pod has the victim's address and port, and nothing else is left of anyone.
    fn assert_heir(&self, heir: &Started) {
        assert_published(&self.outside, PORT, heir.name());
        self.scene.network.check(heir).unwrap();
        self.scene
            .assert_working(self.bystanders.iter().chain([heir]));
        self.assert_bystanders_work();
        assert_eq!(
            self.scene.addresses("cni0"),
            ["10.1.0.1/29", "fd00:1::1/125"]
        );
        self.scene
            .assert_clean_without(self.bystanders.iter().chain([heir]));
    }

    /// Nothing of the victim is left, although its namespace lives.
    fn assert_victim_is_gone(&self) {
        self.assert_bystanders_work();
        assert!(self.victim.link("eth0").is_null());
        self.scene.assert_clean_without(&self.bystanders);
    }
}

fn publisher(scene: &Scene, name: &str) -> Pod {
    scene
        .pod(name)
        .publish(Tcp, PORT, 80)
        .publish(Udp, PORT, 53)
}

/// Kills `call` at each of its steps, each time on a fresh node, and goes on with `sequel`.
fn sweep(company: Company, call: fn(&Trial, &mut Tracer), sequel: fn(&Trial)) {
    at_every_step(|step| {
        let trial = Trial::new(company);
        let mut tracer = Tracer::killing_at(step);
        call(&trial, &mut tracer);
        trial.assert_bystanders_work();
        sequel(&trial);
        tracer.acted()
    });
}

fn add(trial: &Trial, tracer: &mut Tracer) {
    let outcome = tracer.add(&trial.scene.network, &trial.victim);
    tracer.assert_killed_or_passed(outcome);
}

/// The ADD has to take both its address and its ports from a dead pod.
fn reclaiming_add(trial: &Trial, tracer: &mut Tracer) {
    let dead = trial.scene.attach(publisher(&trial.scene, "dead"));
    trial.scene.kill(&dead);
    add(trial, tracer);
}

/// The ADD has to replace the gateways of an earlier subnet.
fn renumbering_add(trial: &Trial, tracer: &mut Tracer) {
    let earlier = trial.scene.with_list(lists::bridged(OTHER));
    earlier.del(&earlier.start("earlier"));
    add(trial, tracer);
}

fn del(trial: &Trial, tracer: &mut Tracer) {
    trial.scene.network.add(&trial.victim).unwrap();
    let outcome = tracer.del(&trial.scene.network, &trial.victim);
    tracer.assert_killed_or_passed(outcome);
}

fn gc(trial: &Trial, tracer: &mut Tracer) {
    trial.scene.network.add(&trial.victim).unwrap();
    let outcome = tracer.gc(&trial.scene.modern(), &trial.gc_keys());
    tracer.assert_killed_or_passed(outcome);
}

fn then_del(trial: &Trial) {
    trial.scene.del(&trial.victim.with_netns(""));
    trial.assert_victim_is_gone();
}

fn then_gc(trial: &Trial) {
    trial.scene.modern().gc_with(&trial.gc_keys()).unwrap();
    trial.assert_victim_is_gone();
}

/// ADD in the same namespace, as Nomad does. The spec refuses that once eth0 exists, and the
/// container then comes back in a new namespace, still with no DEL.
fn then_add(trial: &Trial) {
    let scene = &trial.scene;
    let has_link = !trial.victim.link("eth0").is_null();
    let retried = match scene.try_attach(trial.victim.clone()) {
        Ok(retried) => retried,
        Err(failure) => {
            assert!(has_link, "{failure}");
            scene.kill(&trial.victim);
            scene.attach(publisher(scene, "victim"))
        }
    };
    trial.assert_heir(&retried);
}

fn then_nothing(trial: &Trial) {
    trial.scene.kill(&trial.victim);
    let heir = trial.scene.attach(publisher(&trial.scene, "heir"));
    trial.assert_heir(&heir);
}

#[test]
fn a_killed_first_add_is_undone_by_del() {
    sweep(Company::Alone, add, then_del);
}

#[test]
fn a_killed_first_add_can_be_retried() {
    sweep(Company::Alone, add, then_add);
}

#[test]
fn a_killed_first_add_leaks_nothing_if_left_alone() {
    sweep(Company::Alone, add, then_nothing);
}

#[test]
fn an_add_killed_while_it_reclaims_leaks_nothing_if_left_alone() {
    sweep(Company::WithBystander, reclaiming_add, then_nothing);
}

#[test]
fn an_add_killed_while_it_changes_the_subnet_leaves_no_old_gateway() {
    sweep(Company::Alone, renumbering_add, then_nothing);
}

#[test]
fn a_killed_del_is_finished_by_its_retry() {
    sweep(Company::WithBystander, del, then_del);
}

#[test]
fn a_killed_del_does_not_block_the_containers_next_add() {
    sweep(Company::WithBystander, del, then_add);
}

#[test]
fn a_killed_del_leaks_nothing_if_left_alone() {
    sweep(Company::WithBystander, del, then_nothing);
}

#[test]
fn a_killed_gc_is_finished_by_del() {
    sweep(Company::WithBystander, gc, then_del);
}

#[test]
fn a_killed_gc_is_finished_by_its_retry() {
    sweep(Company::WithBystander, gc, then_gc);
}

#[test]
fn a_killed_gc_leaks_nothing_if_left_alone() {
    sweep(Company::WithBystander, gc, then_nothing);
}
