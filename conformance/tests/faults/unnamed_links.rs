//! An ADD makes its veth, and gives it the alternative name in a second request. In between, or after
//! a kill there, the link is still known for ours.

use cleat_conformance::configs::{SMALL, bridged_with, own_subnets, sized};
use cleat_conformance::scene::Scene;
use cleat_conformance::tracer::Tracer;
use cleat_conformance::{Backend, Pod, unique};
use serde_json::json;

/// Kills a pod's ADD at later and later steps, until that leaves a veth with no alternative name.
fn leave_an_unnamed_link(scene: &Scene) -> Pod {
    let pod = scene.pod("killed");
    let mut step = 0;
    loop {
        let mut tracer = Tracer::killing_at(step);
        _ = tracer.add(&scene.network, &pod);
        assert!(tracer.acted(), "no step leaves such a link");
        let veths = scene.links_of_kind("veth");
        if veths
            .iter()
            .any(|name| scene.link(name)["altnames"].is_null())
        {
            return pod;
        }
        scene.del(&pod);
        step += 1;
    }
}

#[test]
fn such_a_link_does_not_let_a_reloaded_chain_hold_a_port() {
    let scene = Scene::small(&own_subnets());
    scene.use_backend(Backend::Iptables);
    let deleted = scene.start_on("deleted", 8080);
    scene.write("/run/saved", &scene.run("iptables-save"));
    scene.del(&deleted);
    let killed = leave_an_unnamed_link(&scene);
    scene.run("iptables-restore /run/saved");

    let next = scene.start_on("next", 8080);
    scene.assert_reaches("127.0.0.1", 8080, &next);
    scene.del(&killed);
    scene.assert_clean_without([&next]);
}

#[test]
fn nor_does_it_keep_the_address_of_the_references_dead_pod() {
    let scene = Scene::small(&own_subnets());
    leave_an_unnamed_link(&scene);
    scene.kill(&scene.with_reference().start(&unique("dead")));
    scene.assert_room_for(SMALL, &[]);
}

#[test]
fn nor_is_it_taken_for_an_uplink() {
    let scene = Scene::new(sized("10.1.0.0/24", SMALL));
    scene.run("ip link add cni0 type bridge");
    scene.run("ip address add 10.1.0.200/24 dev cni0");
    let no_gateway = json!({"isDefaultGateway": false, "isGateway": false});
    leave_an_unnamed_link(&scene.with_list(bridged_with("10.1.0.0/24", no_gateway)));
    scene.assert_working([&scene.start("next")]);
}
