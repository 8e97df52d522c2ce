//! Seeded sequences in which three pods vie for two cards, with sbr behind, and calls are killed.

use cleat_conformance::lists::{self, Patch};
use cleat_conformance::tracer::Tracer;
use cleat_conformance::trials::run_trials;
use cleat_conformance::{Network, Pod};
use fastrand::Rng;
use serde_json::{Value, json};

use super::site::{CARD, Site, V4, host_device, state_of};

const SEEDS: usize = 4;
const OPERATIONS: usize = 25;
/// A list's ADD has fewer steps than this.
const MOST_STEPS: usize = 45;
const CARDS: [&str; 2] = [CARD, "uplink-second"];

/// One pod's interface for one card.
struct Attachment {
    pod: Pod,
    card: usize,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Absent,
    Working,
    /// Its last call was killed, so it may or may not have the card.
    Unknown,
}

struct World {
    site: Site,
    networks: [Network; 2],
    before: [Value; 2],
    attachments: Vec<Attachment>,
}

impl World {
    fn new() -> Self {
        let site = Site::new();
        site.run("ip link add uplink-second type veth peer name uplink-far");
        let networks = CARDS.map(|card| {
            let keys = json!({"device": card, "ipam": lists::host_local(V4)});
            let list = lists::of([host_device().with(keys), json!({"type": "sbr"})]);
            site.list(list)
        });
        let mut attachments = vec![];
        for name in ["a", "b", "c"] {
            let pod = site.pod(name);
            for card in 0..CARDS.len() {
                let pod = pod.with_ifname(&format!("net{card}"));
                let state = State::Absent;
                attachments.push(Attachment { pod, card, state });
            }
        }
        Self {
            before: CARDS.map(|card| state_of(&site, card)),
            site,
            networks,
            attachments,
        }
    }

    fn has_card(&self, card: usize, state: State) -> bool {
        let mut attachments = self.attachments.iter();
        attachments.any(|other| other.card == card && other.state == state)
    }

    fn add(&self, one: &Attachment, tracer: &mut Tracer) -> State {
        let network = &self.networks[one.card];
        let outcome = tracer.add(network, &one.pod);
        if tracer.acted() {
            return State::Unknown;
        }
        let Err(failure) = outcome else {
            assert!(!self.has_card(one.card, State::Working));
            return State::Working;
        };
        failure.assert_is(100, "is held by container");
        assert!(self.has_card(one.card, State::Working) || self.has_card(one.card, State::Unknown));
        State::Absent
    }

    fn del(&self, one: &Attachment, tracer: &mut Tracer) -> State {
        let outcome = tracer.del(&self.networks[one.card], &one.pod.with_netns(""));
        tracer.assert_killed_or_passed(outcome);
        if tracer.acted() {
            State::Unknown
        } else {
            State::Absent
        }
    }

    fn assert_as_modelled(&self) {
        for one in &self.attachments {
            if one.state == State::Working {
                let link = one.pod.link(&one.pod.ifname);
                assert_eq!(link["address"], self.before[one.card]["mac"]);
            }
        }
        for (card, name) in CARDS.into_iter().enumerate() {
            if !self.has_card(card, State::Working) && !self.has_card(card, State::Unknown) {
                assert_eq!(state_of(&self.site, name), self.before[card]);
            }
        }
    }
}

#[test]
fn a_card_is_with_its_one_holder_or_on_the_node_as_it_was() {
    run_trials(2, SEEDS, |seed| {
        let mut rng = Rng::with_seed(seed as u64);
        let mut world = World::new();
        for _ in 0..OPERATIONS {
            let index = rng.usize(..world.attachments.len());
            let one = &world.attachments[index];
            let step = rng.usize(..3 * MOST_STEPS);
            println!("seed {seed}: {index} is {:?}; kill at {step}", one.state);
            let mut tracer = Tracer::killing_at(step);
            world.attachments[index].state = match one.state {
                State::Absent => world.add(one, &mut tracer),
                State::Working | State::Unknown => world.del(one, &mut tracer),
            };
            world.assert_as_modelled();
        }
        for one in &mut world.attachments {
            world.networks[one.card].del(&one.pod).unwrap();
            one.state = State::Absent;
        }
        world.assert_as_modelled();
        for one in &world.attachments {
            assert!(!one.pod.run("ip rule").contains("10.2.0."));
        }
        world.site.assert_clean();
    });
}
