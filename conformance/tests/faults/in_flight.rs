//! The reference's ptp takes its lease first, and makes its veth later. In between, no namespace
//! holds the address.

use std::path::Path;

use cleat_conformance::configs::{each_family, routed};
use cleat_conformance::scene::{DAD, Scene};
use cleat_conformance::started::Started;
use cleat_conformance::{Pod, Running, at_once, eventually, paths, unique};
use nix::sys::signal::Signal;

/// The reference's ptp, held up after its host-local has answered.
struct PausedAdd {
    pod: Pod,
    ptp: Running,
}

impl PausedAdd {
    fn start(scene: &Scene) -> Self {
        let dir = scene.copy_reference_plugins("paused", &["ptp"]);
        let reference = paths::reference_dir();
        let script = format!(
            "{}/host-local || exit
            touch /run/answered
            for _ in $(seq 1200); do [ -e /run/resume ] && break; sleep 0.05; done",
            reference.display()
        );
        scene.script(&dir.join("host-local"), &script);
        let pod = scene.pod(&unique("slow"));
        pod.set_sysctl(DAD, "0");
        let network = scene.network.with_path(&[dir]);
        let ptp = network.step("ADD", 0, &pod, None).unwrap().spawn();
        eventually("host-local has answered", || {
            Path::new("/run/answered").exists()
        });
        Self { pod, ptp }
    }

    fn finish(self, scene: &Scene) -> Started {
        scene.write("/run/resume", "");
        let result = self.ptp.wait().outcome().unwrap();
        Started::serving(self.pod, result.into())
    }
}

fn node_with(subnet: &str, addresses: usize) -> Scene {
    Scene::new(routed(subnet, addresses))
}

#[test]
fn the_lease_of_an_add_in_flight_stays() {
    at_once(each_family(), |subnet| {
        let scene = node_with(&subnet, 1);
        let paused = PausedAdd::start(&scene);
        scene.assert_room_for(0, &[]);
        let slow = paused.finish(&scene);
        scene.assert_working([&slow]);
        scene.assert_clean_without([&slow]);
    });
}

#[test]
fn the_references_dead_leases_go_beside_an_add_in_flight() {
    at_once(each_family(), |subnet| {
        let scene = node_with(&subnet, 3);
        scene.kill_all(&scene.with_reference().start_many("dead", 2));
        let paused = PausedAdd::start(&scene);
        let mut pods = scene.assert_room_for(2, &[]);
        pods.push(paused.finish(&scene));
        scene.assert_working(&pods);
        scene.assert_clean_without(&pods);
    });
}

#[test]
fn a_gc_with_an_empty_list_spares_the_lease_of_an_add_in_flight() {
    at_once(each_family(), |subnet| {
        let scene = node_with(&subnet, 1);
        let paused = PausedAdd::start(&scene);
        scene.modern().gc(&[]).unwrap();
        let slow = paused.finish(&scene);
        assert_eq!(scene.leased(), slow.added.addresses());
    });
}

#[test]
fn the_lease_of_an_add_that_was_killed_in_flight_goes() {
    at_once(each_family(), |subnet| {
        let scene = node_with(&subnet, 1);
        let paused = PausedAdd::start(&scene);
        paused.ptp.signal(Signal::SIGKILL);
        scene.write("/run/resume", "");
        paused.ptp.wait();
        scene.kill(&paused.pod);
        // The script outlives its caller by a moment.
        let heir = scene.pod("heir");
        eventually("the address is free", || scene.network.add(&heir).is_ok());
        scene.del(&heir);
        scene.assert_clean();
    });
}
