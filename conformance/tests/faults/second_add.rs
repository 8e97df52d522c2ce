//! Callers tell a repeated ADD from other failures by the words of its error.

use cleat_conformance::at_once;
use cleat_conformance::configs::{SMALL, own_subnets, routed, sized};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::scene::Scene;
use serde_json::json;

#[test]
fn an_add_for_an_interface_that_the_pod_has_says_already_exists() {
    at_once([sized, routed], |list| {
        let scene = Scene::new(list(&own_subnets(), SMALL));
        let first = scene.start("first");
        for pod in [first.pod.clone(), first.with_id("other")] {
            let failure = scene.refusal(&pod);
            assert!(failure.message.contains("already exists"), "{failure}");
        }
        scene.assert_working([&first]);
    });
}

#[test]
fn an_add_for_a_container_that_lives_in_another_namespace_says_duplicate_allocation() {
    for starter in [Scene::clone, Scene::with_reference] {
        at_once([sized, routed], |list| {
            let scene = Scene::new(list(&own_subnets(), SMALL));
            let first = starter(&scene).start("first");
            let failure = scene.refusal(&scene.pod("first"));
            assert!(
                failure.message.contains("duplicate allocation"),
                "{failure}"
            );
            scene.assert_working([&first]);
        });
    }
}

#[test]
fn del_removes_the_references_link_although_an_earlier_record_has_its_names() {
    let subnets = own_subnets();
    for plugin in [lists::bridge(&subnets), lists::ptp(&subnets)] {
        let list = lists::of([plugin.with(json!({"ipMasq": false}))]);
        let scene = Scene::new(list.at_version("0.3.1"));
        let theirs = scene.with_reference();
        let first = scene.start("again");
        theirs.del(&first);
        let second = theirs.attach(first.pod);
        scene.del(&second);
        assert!(second.link("eth0").is_null());
        scene.assert_clean();
    }
}
