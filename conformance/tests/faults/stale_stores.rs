//! The store is moved aside, restored from a backup or damaged, or the network is renamed, so that
//! its leases no longer say who holds an address.

use cleat_conformance::allocator::Allocator;
use cleat_conformance::configs::{SMALL, keeping, own_subnets, routed, sized};
use cleat_conformance::lists::{self, Patch};
use cleat_conformance::paths::STORE;
use cleat_conformance::reach::assert_published;
use cleat_conformance::scene::Scene;
use cleat_conformance::vendor::Vendor;
use cleat_conformance::{Backend, at_once, unique};
use serde_json::json;

const BACKUP: &str = "/run/backup";

fn back_up(scene: &Scene) {
    scene.run(&format!("cp -a {STORE} {BACKUP}"));
}

fn restore(scene: &Scene) {
    scene.run(&format!("rm -r {STORE}"));
    scene.run(&format!("cp -a {BACKUP} {STORE}"));
}

fn renamed(scene: &Scene) -> Scene {
    let list = scene.network.list().clone();
    scene.with_list(list.with(json!({"name": "renamed"})))
}

#[test]
fn a_store_that_is_moved_aside_frees_no_address() {
    let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 3);
    let old = scene.start_many("old", 2);
    scene.run(&format!("mv {STORE} {STORE}.bak"));
    scene.assert_room_for(1, &old);
}

#[test]
fn a_renamed_network_of_another_vendor_frees_no_address() {
    let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 3);
    let old = scene.start_many("old", 2);
    renamed(&scene).assert_room_for(1, &old);
}

#[test]
fn a_backup_with_its_times_frees_no_later_pods_address() {
    let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 3);
    let first = scene.start("first");
    back_up(&scene);
    let second = scene.start("second");
    // Otherwise the restored directory could get its old inode back within the same second.
    scene.run(&format!("mv {STORE} /var/lib/replaced"));
    scene.run(&format!("cp -a {BACKUP} {STORE}"));
    scene.assert_room_for(1, &[first, second]);
}

#[test]
fn a_stale_lease_that_gc_removes_hides_no_holder() {
    let subnets = own_subnets();
    let scene = Scene::behind(Vendor::Macvlan, &subnets, 1);
    let gone = scene.start("gone");
    back_up(&scene);
    scene.del(&gone);
    let live = [scene.start("live")];
    restore(&scene);
    scene.assert_room_for(0, &live);
    let valid = &keeping([&live[0].pod])["cni.dev/valid-attachments"];
    Allocator::of_subnets(&scene, &subnets, 1)
        .gc(valid)
        .unwrap();
    assert!(scene.leased().is_empty());
    scene.assert_room_for(0, &live);
}

#[test]
fn an_emptied_lease_of_a_running_pod_is_not_reclaimed() {
    let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 1);
    let live = [scene.start("live")];
    for file in live[0].lease_files() {
        scene.write(file, "");
    }
    scene.assert_room_for(0, &live);
    scene.kill_all(&live);
    scene.assert_room_for(1, &[]);
}

#[test]
fn a_lost_store_frees_no_address_of_another_config_of_the_network() {
    let first = Scene::behind(Vendor::Ptp, &own_subnets(), 2);
    let second = first.with_vendor(Vendor::Calico, &own_subnets(), 2);
    let live = [second.start("live")];
    first.lose_store();
    first.start("indexer");
    second.assert_room_for(1, &live);
}

#[test]
fn a_port_that_an_admin_put_on_a_new_bridge_keeps_its_address() {
    let scene = Scene::small(&own_subnets());
    let old = scene.start("old");
    let port = scene.run("ip -brief link show master cni0");
    let (port, _) = port.split_once('@').unwrap();
    scene.run("ip link del cni0");
    scene.run("ip link add cni0 up type bridge");
    scene.run(&format!("ip link set {port} master cni0"));
    renamed(&scene).assert_room_for(SMALL - 1, &[old]);
}

#[test]
fn a_late_del_spares_the_link_of_the_addresses_next_holder() {
    for list in [sized, routed] {
        let scene = Scene::new(list(&own_subnets(), 1));
        let dead = scene.with_reference().start(&unique("dead"));
        scene.kill(&dead);
        let live = renamed(&scene).with_reference().start("live");
        scene.network.forget(&dead);
        scene.del(&dead);
        assert!(scene.leased().is_empty());
        scene.assert_working([&live]);
    }
}

#[test]
fn gc_spares_a_listed_pod_whose_address_a_backup_gives_to_another() {
    let scene = Scene::new(sized(&own_subnets(), 1));
    let reference = scene.with_reference();
    let gone = reference.start("gone");
    back_up(&scene);
    reference.del(&gone);
    let live = reference.start("live");
    restore(&scene);
    scene.modern().gc(&[&live.pod]).unwrap();
    scene.assert_room_for(0, &[live]);
}

#[test]
fn reclaiming_leaves_the_firewall_to_the_holder_in_a_renamed_network() {
    let mut list = sized(&own_subnets(), 2);
    list["plugins"][1] = json!({"type": "firewall", "backend": "iptables"});
    let scene = Scene::new(list);
    let scene = scene.with_network(scene.network.with_tools());
    let dead = scene.start("dead");
    scene.kill(&dead);
    let live = renamed(&scene).with_reference().start("live");
    assert_eq!(live.added.addresses(), dead.added.addresses());
    renamed(&scene).start("sweeper");
    let accept = format!("-s {}/32 -j ACCEPT", live.added.addresses()[0]);
    assert!(scene.run("iptables-save").contains(&accept));
}

#[test]
fn a_refused_add_leaves_the_lease_of_a_pod_with_the_same_names() {
    let scene = Scene::small(&own_subnets());
    let live = scene.with_reference().start("live");
    let theirs = scene.copy_reference_plugins("theirs", &["host-local"]);
    let mixed = scene.with_path(&[theirs.as_path(), scene.plugin_dir()]);
    let twin = scene.pod("twin").with_id(&live.container_id);
    let reply = mixed.network.step("ADD", 0, &twin, None).unwrap().run();
    assert!(reply.outcome().is_err());
    assert_eq!(scene.leased(), live.added.addresses());
}

#[test]
fn a_container_of_ours_can_come_back_behind_another_vendors_plugin() {
    at_once(Backend::BOTH, |backend| {
        let scene = Scene::new(lists::bridged(&own_subnets()));
        scene.use_backend(backend);
        let outside = scene.outside();
        scene.kill(&scene.start("c1"));
        let vendor = scene.with_vendor(Vendor::Ptp, &own_subnets(), SMALL);
        let again = vendor.start_on("c1", 8080);
        assert_published(&outside, 8080, again.name());
    });
}

#[test]
fn a_store_that_is_moved_back_frees_no_address_that_its_stand_in_gave_out() {
    let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 5);
    let mut pods = vec![scene.start("first")];
    scene.run("mv /var/lib/cni /var/lib/aside");
    for name in ["second", "third", "fourth"] {
        pods.push(scene.start(name));
        scene.assert_working(&pods);
        scene.run("mv /var/lib/cni /var/lib/moving");
        scene.run("mv /var/lib/aside /var/lib/cni");
        scene.run("mv /var/lib/moving /var/lib/aside");
    }
    scene.assert_room_for(1, &pods);
}

#[test]
fn a_network_that_gets_its_name_back_frees_no_address() {
    let scene = Scene::behind(Vendor::Macvlan, &own_subnets(), 3);
    let pods = [scene.start("first"), renamed(&scene).start("second")];
    scene.assert_room_for(1, &pods);
}
