//! An older copy of /run/cleat is put back under running pods.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{own_subnets, sized};
use cleat_conformance::reach::{assert_reaches, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, Node, at_once};
use serde_json::json;

fn back_up(scene: &Scene) {
    scene.run("cp -a /run/cleat /var/log/backup");
}

fn replace(scene: &Scene) {
    scene.lose_records();
    scene.run("cp -a /var/log/backup /run/cleat");
}

/// The directories stay the same ones.
fn copy_over(scene: &Scene) {
    scene.run("cp -a /var/log/backup/. /run/cleat");
}

fn assert_port_stays_private(scene: &Scene, backend: Backend, restore: fn(&Scene)) {
    scene.use_backend(backend);
    let outside = scene.outside();
    let public = scene.start_on("public", 8080);
    back_up(scene);
    scene.del(&public);
    let private = scene.pod("private").with_id(&public.container_id);
    let private = scene.attach(private.publish_on("127.0.0.1", Tcp, 8080, 80));
    restore(scene);

    let next = scene.start_on("next", 8081);
    assert_reaches(scene, "127.0.0.1", 8080, "private");
    assert!(outside.cannot_reach(Tcp, Node::V4, 8080));
    scene.assert_clean_without([&private, &next]);
}

#[test]
fn an_earlier_record_of_the_same_names_makes_no_port_public() {
    for restore in [replace, copy_over] {
        at_once(Backend::BOTH, |backend| {
            assert_port_stays_private(&Scene::small(&own_subnets()), backend, restore);
        });
    }
}

#[test]
fn nor_does_it_close_the_port_behind_another_vendors_plugin() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::behind(Vendor::Ptp, &own_subnets(), 3);
        assert_port_stays_private(&scene, backend, replace);
    });
}

#[test]
fn reclaiming_an_earlier_record_leaves_the_firewall_to_the_addresses_holder() {
    at_once([replace, copy_over], |restore| {
        let mut list = sized(&own_subnets(), 2);
        list["plugins"][1] = json!({"type": "firewall", "backend": "iptables"});
        let scene = Scene::new(list.clone());
        let _outside = serving_outside(&scene);
        scene.run("iptables -P FORWARD DROP");
        scene.run("ip6tables -P FORWARD DROP");
        let gone = scene.start("gone");
        back_up(&scene);
        scene.del(&gone);
        scene.kill(&gone);
        scene.del(&scene.start("passing"));
        let live = scene.start("live");
        assert_eq!(live.added.addresses(), gone.added.addresses());
        restore(&scene);

        // With firewall in its list, this ADD would write the lost rules again.
        list["plugins"].as_array_mut().unwrap().pop();
        scene.with_list(list).start("sweeper");
        assert!(scene.network.stderr().contains("reclaimed"));
        live.assert_gets_out();
    });
}

#[test]
fn an_earlier_record_of_a_pod_with_no_host_link_gives_way_too() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 3);
        let ours = scene.with_path(&[scene.plugin_dir()]);
        assert_port_stays_private(&ours, backend, replace);
    });
}
