//! Behind another vendor's plugin, host-local and portmap reclaim what dead pods had, with no
//! reboot, and never what a live pod has.

use std::slice;

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::configs::{SMALL, each_family, own_subnets};
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::{DAD, Scene};
use cleat_conformance::started::Started;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, at_once, eventually};

/// Runs `test` behind each vendor, in each family alone, with a range of this size.
fn behind_each_vendor(size: usize, test: impl Fn(&Scene) + Sync) {
    for vendor in Vendor::ALL {
        at_once(each_family(), |subnet| {
            println!("{vendor:?} on {subnet}");
            test(&Scene::behind(vendor, &subnet, size));
        });
    }
}

/// Waits until one more pod fits, for a namespace whose end the test cannot see.
fn await_room(scene: &Scene) -> Started {
    let mut heirs = vec![];
    eventually("the address is free", || {
        heirs = scene.fill();
        !heirs.is_empty()
    });
    heirs.remove(0)
}

#[test]
fn dead_pods_are_reclaimed_and_live_ones_are_not() {
    behind_each_vendor(3, |scene| {
        let pods = scene.assert_room_for(3, &[]);
        let (live, dead) = pods.split_at(1);
        scene.kill_all(dead);
        let heirs = scene.assert_room_for(dead.len(), live);
        scene.assert_clean_without(live.iter().chain(&heirs));
    });
}

#[test]
fn a_dead_pod_is_reclaimed_although_its_namespace_id_is_reused() {
    behind_each_vendor(2, |scene| {
        let live = scene.attach(scene.pod_with_primary_network("live"));
        let mut last = scene.attach(scene.pod_with_primary_network("first"));
        for _ in 0..3 {
            scene.kill(&last);
            last = scene.attach(scene.pod_with_primary_network("heir"));
            scene.assert_working([&live, &last]);
        }
        scene.assert_room_for(0, &[]);
        scene.assert_clean_without([&live, &last]);
    });
}

#[test]
fn a_container_that_comes_back_in_a_new_namespace_replaces_its_lease() {
    behind_each_vendor(SMALL, |scene| {
        scene.kill(&scene.start("c1"));
        let again = scene.start("c1");
        assert_eq!(scene.leased(), again.added.addresses());
        scene.assert_clean_without([&again]);
    });
}

#[test]
fn a_namespace_that_only_a_socket_holds_keeps_its_address() {
    behind_each_vendor(1, |scene| {
        let pod = scene.start("held");
        let holder = scene.at("held", pod.netns());
        pod.stop_serving();
        holder.serve(Tcp, 80);
        pod.vanish();
        scene.assert_room_for(0, slice::from_ref(&pod));
        holder.stop_serving();
        scene.assert_clean_without([&await_room(scene)]);
    });
}

#[test]
fn a_link_that_moved_on_to_another_namespace_keeps_its_address() {
    behind_each_vendor(1, |scene| {
        let pod = scene.start("first");
        let next = scene.pod("next");
        pod.run(&format!("ip link set eth0 netns {}", next.netns()));
        next.run("ip link set eth0 up");
        next.run(&format!("ip address add {} dev eth0", pod.added.cidrs()[0]));
        scene.kill(&pod);
        scene.assert_room_for(0, &[]);
        scene.kill(&next);
        scene.assert_room_for(1, &[]);
    });
}

#[test]
fn an_address_to_which_the_node_has_a_host_route_is_kept() {
    behind_each_vendor(1, |scene| {
        let pod = scene.start("first");
        let address = pod.added.addresses()[0];
        scene.kill(&pod);
        // As for a virtual machine, whose address is in no namespace.
        scene.run("ip link add uplink-vm up type veth peer name uplink-guest");
        scene.run("ip link set uplink-guest up");
        scene.run(&format!("ip route add {address} dev uplink-vm"));
        scene.assert_room_for(0, &[]);
        scene.run("ip link del uplink-vm");
        scene.assert_room_for(1, &[]);
    });
}

fn assert_no_duplicate_after(lose: fn(&Scene)) {
    behind_each_vendor(4, |scene| {
        let old = scene.start_many("old", 2);
        lose(scene);
        let new = scene.assert_room_for(2, &old);
        scene.kill(&old[0]);
        let heirs = scene.assert_room_for(1, &old[1..]);
        scene.assert_clean_without(old[1..].iter().chain(&new).chain(&heirs));
    });
}

#[test]
fn no_live_pods_address_is_given_out_after_the_store_is_lost() {
    assert_no_duplicate_after(Scene::lose_store);
}

#[test]
fn no_live_pods_address_is_given_out_after_the_store_and_the_records_are_lost() {
    assert_no_duplicate_after(|scene| {
        scene.lose_store();
        scene.lose_records();
    });
}

#[test]
fn a_reclaimed_address_inherits_no_host_port() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 1);
        scene.use_backend(backend);
        let outside = scene.outside();
        scene.serve(Tcp, 8080);
        let dead = scene.start_on("dead", 8080);
        assert_published(&outside, 8080, "dead");
        scene.kill(&dead);
        let heir = scene.start("heir");
        assert_published(&outside, 8080, "node");
        scene.assert_clean_without([&heir]);
    });
}

/// Only portmap is ours here, and the pod has no link on the node.
#[test]
fn a_dead_macvlan_pods_port_is_free_although_its_namespace_id_is_reused() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), SMALL);
        let theirs = scene.copy_reference_plugins("theirs", &["macvlan", "host-local"]);
        let scene = scene.with_path(&[theirs.as_path(), scene.plugin_dir()]);
        scene.use_backend(backend);
        let outside = scene.outside();
        let publisher = |name| scene.pod_with_primary_network(name).publish(Tcp, 8080, 80);

        let dead = scene.attach(publisher("dead"));
        scene.kill(&dead);
        let heir = scene.attach(publisher("heir"));
        assert_published(&outside, 8080, heir.name());

        let rival = publisher("rival");
        scene.refusal(&rival).assert_is(100, "heir");
        scene.del(&rival);
        scene.del(&dead.with_netns(""));
        assert_published(&outside, 8080, heir.name());
        scene.assert_clean_without([&heir]);
    });
}

#[test]
fn an_address_is_not_given_out_while_the_route_of_its_dying_pod_remains() {
    at_once(each_family(), |subnet| {
        let scene = Scene::behind(Vendor::Ptp, &subnet, 1);
        let mut last = scene.start("first");
        for round in 0..8 {
            let next = scene.pod(&format!("heir{round}"));
            next.set_sysctl(DAD, "0");
            scene.lose_store();
            last.vanish();
            last = scene.attach(next);
            eventually("one pod is left", || scene.links_of_kind("veth").len() == 1);
            scene.assert_working([&last]);
        }
    });
}
