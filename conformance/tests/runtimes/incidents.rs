//! Two incidents under the kubelet: a list that names a missing plugin, and a new flannel subnet.

use cleat_conformance::{flannel, ip, lists, paths};

use crate::kubelet::Kubelet;
use crate::machine::{fetch, sandboxed};

const ALL_BUT_PORTMAP: [&str; 3] = ["bridge", "host-local", "loopback"];

#[test]
fn flannel_pod_starts_although_portmap_is_not_installed() {
    sandboxed(|machine| {
        machine.configure(&flannel::list());
        flannel::lease(machine, "10.2.1.1/24");
        machine.install(&["flannel"]);
        machine.install(&ALL_BUT_PORTMAP);
        let kubelet = Kubelet::start(machine);

        kubelet.create_web_pod("dns", 8053);
        assert_eq!(machine.wait_for_host_port(8053).server, "dns");
        assert_eq!(
            machine.leases("cbr0"),
            [ip("10.2.1.2")],
            "the first attempt succeeded"
        );

        kubelet.delete("dns");
        machine.wait_until_clean();
    });
}

#[test]
fn pod_stuck_under_the_reference_starts_and_nothing_leaks() {
    sandboxed(|machine| {
        machine.configure(&lists::bridged("10.2.1.0/24"));
        machine.install_from(&paths::reference_dir(), &ALL_BUT_PORTMAP);
        let kubelet = Kubelet::start(machine);
        kubelet.create_web_pod("dns", 8053);
        kubelet.wait_for_error(&[
            "failed to destroy network",
            "failed to find plugin",
            "portmap",
        ]);
        assert!(
            !machine.leases("testnet").is_empty(),
            "the stuck DEL keeps a lease"
        );

        machine.install(&ALL_BUT_PORTMAP);
        assert_eq!(machine.wait_for_host_port(8053).server, "dns");
        machine.wait_until("the stuck lease is gone", || {
            machine.leases("testnet").len() == 1
        });

        kubelet.delete("dns");
        machine.wait_until_clean();
    });
}

#[test]
fn pod_starts_on_a_new_flannel_subnet_and_the_running_pod_keeps_working() {
    sandboxed(|machine| {
        let plugins = ["bridge", "host-local", "loopback", "portmap"];
        machine.configure(&flannel::list());
        flannel::lease(machine, "10.2.1.1/24");
        // No package has flannel's own plugin. Ours executes the reference's bridge as that one would.
        machine.install(&["flannel"]);
        machine.install_from(&paths::reference_dir(), &plugins);
        let kubelet = Kubelet::start(machine);
        kubelet.create_web_pod("old", 8080);
        machine.wait_for_host_port(8080);

        flannel::lease(machine, "10.2.44.1/24");
        kubelet.create_web_pod("new", 8081);
        kubelet.wait_for_error(&["already has an IP address different from 10.2.44.1/24"]);

        machine.install(&plugins);
        assert_eq!(machine.wait_for_host_port(8081).server, "new");
        assert_eq!(machine.wait_for_host_port(8080).server, "old");
        assert_eq!(fetch(machine, "10.2.1.2", 80).unwrap().peer, ip("10.2.1.1"));

        kubelet.delete("old");
        machine.wait_until("the old gateway is gone", || {
            let mut gateways = machine.addresses("cni0");
            gateways.retain(|cidr| ip(cidr).is_ipv4());
            gateways == ["10.2.44.1/24"]
        });
        assert_eq!(machine.wait_for_host_port(8081).server, "new");
        kubelet.delete("new");
        machine.wait_until_clean();
    });
}
