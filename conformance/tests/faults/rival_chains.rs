//! A reload brings back the iptables chain of a deleted pod, for a port that a live pod has taken since.

use std::thread;
use std::time::Duration;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, own_subnets, sized};
use cleat_conformance::lists::Patch;
use cleat_conformance::reach::{assert_published, serving_outside};
use cleat_conformance::scene::Scene;
use cleat_conformance::started::Started;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, at_once, unique};
use serde_json::json;

const PORT: u16 = 8080;

fn on_iptables() -> Scene {
    let scene = Scene::small(&own_subnets());
    scene.use_backend(Backend::Iptables);
    scene
}

/// Another vendor's network, with `size` addresses in each family.
fn macvlan_beside(scene: &Scene, size: usize) -> Scene {
    let lan = scene.with_vendor(Vendor::Macvlan, &own_subnets(), size);
    lan.with_list(lan.network.list().clone().with(json!({"name": "lan"})))
}

fn save_rules(scene: &Scene) {
    scene.write("/run/saved4", &scene.run("iptables-save"));
    scene.write("/run/saved6", &scene.run("ip6tables-save"));
}

fn reload_rules(scene: &Scene) {
    scene.run("iptables-restore /run/saved4");
    scene.run("ip6tables-restore /run/saved6");
}

/// Saves the rules of a pod of `former`, gives its port to a pod of `scene`, and loads them again.
/// Returns the pod that has the port.
fn reload_over_an_heir(scene: &Scene, former: &Scene) -> Started {
    let deleted = former.start_on(&unique("deleted"), PORT);
    save_rules(scene);
    former.del(&deleted);
    let heir = scene.start_on("heir", PORT);
    reload_rules(scene);
    heir
}

#[test]
fn the_chain_of_a_deleted_macvlan_pod_goes() {
    let scene = on_iptables();
    let outside = serving_outside(&scene);
    let lan = macvlan_beside(&scene, SMALL);
    let heir = reload_over_an_heir(&scene, &lan);

    let next = scene.start_on("next", PORT + 1);
    assert_published(&outside, PORT, heir.name());
    scene.assert_clean_without([&heir, &next]);
}

#[test]
fn a_chain_whose_pod_is_in_doubt_stays_behind_the_live_pods() {
    let scene = on_iptables();
    let outside = serving_outside(&scene);
    let heir = reload_over_an_heir(&scene, &scene);
    // Like a VM's, this pod shows no address, so it may hold any.
    let hidden = scene.pod("hidden");
    scene.run(&format!(
        "ip link add vethhidden type veth peer name eth0 netns {}",
        hidden.netns()
    ));

    let next = scene.start_on("next", PORT + 1);
    assert_published(&outside, PORT, heir.name());
    assert!(scene.run("iptables-save").contains("deleted"));

    scene.run("ip link del vethhidden");
    let last = scene.start_on("last", PORT + 2);
    assert_published(&outside, PORT, heir.name());
    scene.assert_clean_without([&heir, &next, &last]);
}

/// Brings back a deleted pod's chain for [`PORT`], after a pod of the reference's has taken its address.
fn reload_chain_to_a_pod_of_the_references() -> (Scene, Started) {
    let scene = Scene::new(sized(&own_subnets(), 2));
    scene.use_backend(Backend::Iptables);
    let scene = scene.with_network(scene.network.with_cache_on_disk());
    let deleted = scene.start_on("deleted", PORT);
    save_rules(&scene);
    scene.del(&deleted);
    scene.del(&scene.start("between"));
    let theirs = scene.with_reference().start(&unique("theirs"));
    assert_eq!(theirs.added.cidrs(), deleted.added.cidrs());
    reload_rules(&scene);
    (scene, theirs)
}

#[test]
fn the_runtimes_cache_shows_that_the_address_is_a_later_pods_of_the_references() {
    let (scene, theirs) = reload_chain_to_a_pod_of_the_references();
    let outside = serving_outside(&scene);
    let next = scene.start_on("next", PORT);
    assert_published(&outside, PORT, next.name());
    scene.assert_clean_without([&theirs, &next]);
}

#[test]
fn without_that_cache_the_port_is_refused_until_the_deleted_pod_gets_another_del() {
    let (scene, theirs) = reload_chain_to_a_pod_of_the_references();
    let outside = serving_outside(&scene);
    scene.lose_store();
    let refused = scene.pod("refused").publish(Tcp, PORT, 80);
    scene.refusal(&refused).assert_is(100, "container deleted");
    scene.del(&refused);

    scene.del(&scene.pod("deleted").with_netns(""));
    let next = scene.start_on("next", PORT);
    assert_published(&outside, PORT, next.name());
    scene.assert_working([&theirs, &next]);
}

#[test]
fn a_record_shows_that_the_address_is_a_later_macvlan_pods_although_the_store_is_lost() {
    let scene = on_iptables();
    let outside = serving_outside(&scene);
    let lan = macvlan_beside(&scene, 1);
    let deleted = lan.start_on("deleted", PORT);
    save_rules(&scene);
    lan.del(&deleted);
    let later = lan.start_on("later", PORT + 1);
    scene.lose_store();
    reload_rules(&scene);

    let next = scene.start_on("next", PORT);
    assert_published(&outside, PORT, next.name());
    assert_published(&outside, PORT + 1, later.name());
}

#[test]
fn a_dead_pods_port_is_free_although_another_vendors_pod_is_just_starting() {
    let scene = on_iptables();
    let outside = serving_outside(&scene);
    let dead = scene.with_reference().start_on(&unique("dead"), PORT);
    scene.kill(&dead);
    let starting = scene.pod("starting");
    scene.run(&format!(
        "ip link add vethstarting type veth peer name eth0 netns {}",
        starting.netns()
    ));
    let later = starting.command("sh");
    let later = later
        .args(["-c", "sleep 1; ip address add 192.168.77.2/24 dev eth0"])
        .spawn();

    let heir = scene.start_on("heir", PORT);
    later.wait().success();
    assert_published(&outside, PORT, heir.name());
}

#[test]
fn a_port_whose_rules_go_while_its_holder_is_judged_is_not_refused() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::small(&own_subnets());
        scene.use_backend(backend);
        let outside = serving_outside(&scene);
        let dead = scene.with_reference().start_on(&unique("dead"), PORT);
        scene.kill(&dead);
        // The heir's ADD waits for this pod to show an address.
        let starting = scene.pod("starting");
        scene.run(&format!(
            "ip link add vethstarting type veth peer name eth0 netns {}",
            starting.netns()
        ));

        let heir = thread::scope(|scope| {
            let heir = scope.spawn(|| scene.start_on("heir", PORT));
            thread::sleep(Duration::from_secs(1));
            scene.del(&dead.with_netns(""));
            for cidr in dead.added.cidrs() {
                starting.run(&format!("ip address add {cidr} dev eth0"));
            }
            heir.join().unwrap()
        });
        assert_published(&outside, PORT, heir.name());
    });
}

/// Until its own portmap has run, such a container looks like a pod of the reference's that has the port.
#[test]
fn a_container_that_returns_to_its_address_holds_its_old_port_until_its_add_has_ended() {
    let scene = on_iptables();
    let outside = serving_outside(&scene);
    let lan = macvlan_beside(&scene, 1);
    let former = lan.start_on("returning", PORT);
    save_rules(&scene);
    lan.del(&former);
    former.vanish();
    reload_rules(&scene);

    let returning = lan.pod("returning").publish(Tcp, PORT + 1, 80);
    let call = lan.network.step("ADD", 0, &returning, None).unwrap();
    let addressed = call.run().outcome().unwrap();
    let refused = scene.pod("refused").publish(Tcp, PORT, 80);
    scene
        .refusal(&refused)
        .assert_is(100, "container returning");
    scene.del(&refused);

    let call = lan.network.step("ADD", 1, &returning, Some(&addressed));
    call.unwrap().run().success();
    let next = scene.start_on("next", PORT);
    assert_published(&outside, PORT, next.name());
}
