//! Two callers on one node read different boot IDs, as when a container masks that file.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, each_family, own_subnets};
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, at_once};

#[test]
fn neither_caller_takes_anything_from_the_others_pods() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::small(&own_subnets());
        scene.use_backend(backend);
        let outside = serving_outside(&scene);
        let masked = scene.with_other_boot_id();
        let pods = [scene.start_on("a", 8080), masked.start_on("b", 8081)];
        for caller in [&scene, &masked] {
            let fillers = caller.assert_room_for(SMALL - pods.len(), &pods);
            at_once(&fillers, |pod| caller.del(pod));
            assert_published(&outside, 8080, "a");
            assert_published(&outside, 8081, "b");
            for pod in &pods {
                pod.assert_gets_out();
                caller.network.check(pod).unwrap();
            }
        }
        masked.del(&pods[0]);
        scene.del(&pods[1]);
        scene.assert_clean();
    });
}

#[test]
fn host_local_behind_a_macvlan_gives_no_address_to_both_callers() {
    at_once(each_family(), |subnet| {
        let scene = Scene::behind(Vendor::Macvlan, &subnet, 3);
        let masked = scene.with_other_boot_id();
        let mut pods = vec![scene.start("a"), masked.start("b"), scene.start("c")];
        masked.assert_room_for(0, &pods);
        scene.assert_room_for(0, &pods);

        scene.kill(&pods.remove(0));
        pods.extend(masked.assert_room_for(1, &pods));
        scene.assert_clean_without(&pods);
    });
}

#[test]
fn a_host_port_of_one_caller_is_refused_to_the_other_until_its_pod_dies() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::small(&own_subnets());
        scene.use_backend(backend);
        let outside = scene.outside();
        let masked = scene.with_other_boot_id();
        let owner = scene.start_on("owner", 8080);
        let rival = scene.pod("rival").publish(Tcp, 8080, 80);
        masked.refusal(&rival).assert_is(100, "owner");
        masked.del(&rival);
        assert_published(&outside, 8080, "owner");

        scene.kill(&owner);
        let heir = masked.attach(rival);
        assert_published(&outside, 8080, "rival");
        scene.assert_clean_without([&heir]);
    });
}

#[test]
fn callers_that_race_for_a_host_port_have_one_winner() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::wide();
        scene.use_backend(backend);
        let outside = scene.outside();
        let masked = scene.with_other_boot_id();
        for port in 8080..8090 {
            let first = scene.pod("first").publish(Tcp, port, 80);
            let second = scene.pod("second").publish(Tcp, port, 80);
            let racers = [(&scene, &first), (&masked, &second)];
            let outcomes = at_once(racers, |(caller, pod)| caller.try_attach(pod.clone()));
            let winners: Vec<_> = outcomes.iter().flatten().collect();
            assert_eq!(winners.len(), 1, "{outcomes:?}");
            assert_published(&outside, port, winners[0].name());
            at_once(racers, |(caller, pod)| caller.del(pod));
        }
        scene.assert_clean();
    });
}

#[test]
fn one_caller_restores_the_others_rules_after_a_flush() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::small(&own_subnets());
        scene.use_backend(backend);
        let outside = serving_outside(&scene);
        let old = scene.start_on("old", 8080);
        scene.run("nft flush ruleset");
        let new = scene.with_other_boot_id().start_on("new", 8081);
        assert_published(&outside, 8080, "old");
        old.assert_gets_out();
        scene.assert_clean_without([&old, &new]);
    });
}
