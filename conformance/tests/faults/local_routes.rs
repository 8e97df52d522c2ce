//! A `local` route makes every address of a subnet the node's own.

use cleat_conformance::scene::Scene;
use cleat_conformance::{at_once, lists};

#[test]
fn ptp_answers_at_once_when_a_local_route_covers_its_subnet() {
    at_once(["fd00:1::/64", "10.0.0.0/8"], |subnet| {
        let scene = Scene::new(lists::of([lists::ptp(subnet)]));
        scene.run(&format!("ip route add local {subnet} dev lo"));
        let impatient = scene.network.with_wrapper(&["timeout", "-s", "KILL", "10"]);
        let pod = scene.pod("pod");
        match impatient.add(&pod) {
            Ok(_) => scene.del(&pod),
            Err(failure) => assert_ne!(failure.code, 0, "ADD does not end: {failure}"),
        }
        assert!(pod.link("eth0").is_null());
        scene.assert_clean();
    });
}
