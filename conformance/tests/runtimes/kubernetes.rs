//! A pod's whole life under the kubelet.

use cleat_conformance::{Answer, Node, ip, lists};

use crate::kubelet::Kubelet;
use crate::machine::{fetch, sandboxed};

#[test]
fn kubelet_pod_answers_on_its_host_port_and_leaves_nothing() {
    sandboxed(|machine| {
        machine.configure(&lists::bridged("10.88.0.0/16 fd00:88::/64"));
        let kubelet = Kubelet::start(machine);
        kubelet.create_web_pod("no-plugins", 8079);
        kubelet.wait_for_error(&["no-plugins", "failed to find plugin"]);
        kubelet.delete("no-plugins");

        machine.install(&["bridge", "host-local", "loopback", "portmap"]);
        kubelet.create_web_pod("web", 8080);
        assert_eq!(
            machine.wait_for_host_port(8080),
            Answer {
                server: "web".into(),
                peer: ip(Node::OUTSIDE_V4)
            }
        );
        assert_eq!(fetch(machine, "127.0.0.1", 8080).unwrap().server, "web");

        kubelet.delete("web");
        machine.wait_until_clean();
    });
}
