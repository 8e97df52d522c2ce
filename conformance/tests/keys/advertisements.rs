//! bridge's `acceptRA`.

use std::net::{Ipv6Addr, SocketAddrV6};
use std::thread;

use cleat_conformance::configs::bridged_with;
use cleat_conformance::lists::{self, DUAL, V4};
use cleat_conformance::scene::Scene;
use cleat_conformance::{Host, at_once, eventually};
use serde_json::json;
use socket2::{Domain, Protocol, Socket, Type};

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const PREFIX: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xbad, 0, 0, 0, 0, 0);

/// Offers a default route and [`PREFIX`] for an hour (RFC 4861). The kernel fills in the checksum.
fn advertisement() -> Vec<u8> {
    let hour = 3600_u32.to_be_bytes();
    let header = [134, 0, 0, 0, 64, 0, hour[2], hour[3]];
    let timers = [0; 8];
    let prefix_option = [3, 4, 64, 0b1100_0000];
    let reserved = [0; 4];
    let option = [prefix_option, hour, hour, reserved].concat();
    [&header[..], &timers, &option, &PREFIX.octets()].concat()
}

struct Router {
    socket: Socket,
    link: u32,
}

impl Router {
    fn on(host: &Host) -> Router {
        let socket = host.enter(|| Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6)));
        let socket = socket.unwrap();
        socket.set_multicast_hops_v6(255).unwrap();
        let link = host.link("eth0")["ifindex"].as_u64().unwrap() as u32;
        Router { socket, link }
    }

    fn advertise(&self) {
        let everyone = SocketAddrV6::new(ALL_NODES, 0, 0, self.link);
        // It fails until the router has its link-local address.
        let _ = self.socket.send_to(&advertisement(), &everyone.into());
    }
}

fn has_obeyed(pod: &Host) -> bool {
    let state = [pod.addresses("eth0"), pod.routes()].concat().join("\n");
    state.contains("2001:db8:bad:") || state.contains("via fe80:")
}

#[test]
fn the_pod_keeps_only_what_the_ipam_gave() {
    at_once([V4, DUAL], |subnets| {
        let scene = Scene::new(lists::bridged(subnets));
        let neighbour = scene.start("neighbour");
        let router = Router::on(&neighbour);
        let deaf = scene.with_list(bridged_with(subnets, json!({"acceptRA": false})));
        let pod = thread::scope(|scope| {
            let adding = scope.spawn(|| deaf.start("deaf"));
            eventually("the ADD ends", || {
                router.advertise();
                adding.is_finished()
            });
            adding.join().unwrap()
        });
        let plain = scene.start("plain");
        eventually("a pod without the key obeys", || {
            router.advertise();
            has_obeyed(&plain)
        });
        assert!(!has_obeyed(&pod));
        assert_eq!(pod.addresses("eth0"), pod.added.cidrs());
        scene.assert_working([&pod]);
        deaf.network.check(&pod).unwrap();

        pod.set_sysctl("net/ipv6/conf/eth0/accept_ra", "1");
        let failure = deaf.network.check(&pod).unwrap_err();
        failure.assert_is(102, "acceptRA");
    });
}

#[test]
fn it_holds_for_an_interface_that_has_no_ipam_and_is_left_down() {
    let bridge = json!({"type": "bridge", "disableContainerInterface": true, "acceptRA": false});
    let scene = Scene::new(lists::of([bridge]));
    let pod = scene.pod("pod");
    scene.network.add(&pod).unwrap();
    assert_eq!(pod.sysctl("net/ipv6/conf/eth0/accept_ra"), "0");
}
