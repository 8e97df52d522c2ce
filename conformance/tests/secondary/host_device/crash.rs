//! ADD and DEL are killed in place of each of their state-changing system calls in turn.

use cleat_conformance::tracer::{Tracer, at_every_step_in_turn};
use cleat_conformance::{Network, Pod};
use serde_json::json;

use super::site::{Site, misuse};

/// A node's first ADD takes more steps than its later ones, which would shift their numbers.
fn used_site() -> (Site, Network, Pod) {
    let site = Site::new();
    let network = site.network(json!({}));
    let pod = site.pod("pod");
    network.add(&pod).unwrap();
    network.del(&pod).unwrap();
    (site, network, pod)
}

#[test]
fn a_killed_add_is_undone_by_del_or_finished_by_its_retry() {
    let (site, network, pod) = used_site();
    at_every_step_in_turn(|step| {
        let mut acted = false;
        for is_retried in [false, true] {
            let mut tracer = Tracer::killing_at(step);
            let outcome = tracer.add(&network, &pod);
            tracer.assert_killed_or_passed(outcome);
            acted |= tracer.acted();
            if is_retried {
                // The kill may have come after the last change.
                if let Err(failure) = network.add(&pod) {
                    failure.assert_is(100, "already exists");
                }
                pod.assert_reaches("10.2.0.1", 80, &site.router);
            }
            network.del(&pod.with_netns("")).unwrap();
            site.assert_restored();
        }
        acted
    });
}

#[test]
fn after_a_killed_del_the_card_and_its_address_are_never_given_out_twice() {
    let (site, network, pod) = used_site();
    let heir = site.pod("heir");
    at_every_step_in_turn(|step| {
        network.add(&pod).unwrap();
        misuse(&pod);
        let mut tracer = Tracer::killing_at(step);
        let outcome = tracer.del(&network, &pod);
        tracer.assert_killed_or_passed(outcome);

        let has_inherited = network.add(&heir).is_ok();
        network.del(&pod).unwrap();
        if !has_inherited {
            network.add(&heir).unwrap();
        }
        network.check(&heir).unwrap();
        network.del(&heir).unwrap();
        site.assert_restored();
        tracer.acted()
    });
}
