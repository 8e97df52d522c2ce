//! What no DEL can avoid: the kernel's wait in the one request that deletes a pod's veth.

use std::io::Write;

use cleat_conformance::Node;
use nix::libc::{AF_NETLINK, NLM_F_REQUEST, RTM_DELLINK};
use socket2::{Socket, Type};

use crate::cost::{Cost, median};
use crate::report::{Report, Target};

const LINKS: u32 = 31;
const FIRST_INDEX: u32 = 100;

pub fn run(report: &mut Report) {
    let node = Node::another("node");
    node.run("ip link add cni0 up type bridge");
    let indexes = FIRST_INDEX..FIRST_INDEX + LINKS;
    for index in indexes.clone() {
        let pod = node.pod("pod");
        let peer = format!("peer name eth0 netns {}", pod.netns());
        node.run(&format!(
            "ip link add veth{index} index {index} up master cni0 type veth {peer}"
        ));
        pod.run("ip link set eth0 up");
    }
    let times: Vec<f64> = node.enter(|| {
        let mut socket = Socket::new(AF_NETLINK.into(), Type::RAW, None).expect("a netlink socket");
        // The kernel does the work inside the write.
        let delete =
            |index| Cost::of(|| socket.write_all(&request(index)).expect("a request")).wall_ms;
        indexes.map(delete).collect()
    });
    assert_eq!(node.links_of_kind("veth"), Vec::<String>::new());
    report.figure(
        "The kernel's floor for DEL: deleting a veth",
        median(&times),
        "ms",
        Target::None,
    );
}

/// A `nlmsghdr` and an `ifinfomsg`.
fn request(index: u32) -> [u8; 32] {
    let mut message = [0; 32];
    message[..4].copy_from_slice(&32u32.to_ne_bytes());
    message[4..6].copy_from_slice(&RTM_DELLINK.to_ne_bytes());
    message[6..8].copy_from_slice(&(NLM_F_REQUEST as u16).to_ne_bytes());
    message[20..24].copy_from_slice(&index.to_ne_bytes());
    message
}
