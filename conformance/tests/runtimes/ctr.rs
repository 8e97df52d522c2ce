//! containerd's own client, which names the namespace by process and sends DEL without one.

use cleat_conformance::Protocol::Tcp;
use cleat_conformance::{Answer, Node, ip, lists};

use crate::machine::sandboxed;
use crate::{containerd, image};

#[test]
fn ctr_container_reaches_the_outside_and_leaves_nothing() {
    sandboxed(|machine| {
        machine.configure(&lists::bridged("10.88.0.0/16 fd00:88::/64"));
        machine.outside.serve(Tcp, 9000);
        containerd::start(machine);
        let call_outside = |name| {
            let run = "--namespace k8s.io run --rm --cni";
            let call = format!("nc {} 9000 </dev/null", Node::OUTSIDE_V4);
            machine
                .command("ctr")
                .args(run.split(' '))
                .args([image::NAME, name])
                .args(["/bin/busybox", "sh", "-c", &call])
                .run()
        };

        let refused = call_outside("no-plugins");
        assert!(
            refused.stderr.contains("failed to find plugin"),
            "{}",
            refused.stderr
        );

        machine.install(&["bridge", "host-local", "portmap"]);
        let answer = Answer::parse(&call_outside("client").success().stdout).unwrap();
        assert_eq!(
            answer,
            Answer {
                server: "outside".into(),
                peer: ip(Node::V4)
            }
        );
        machine.wait_until_clean();
    });
}
