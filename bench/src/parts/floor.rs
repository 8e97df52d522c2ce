//! What no DEL can avoid: the kernel's wait in the one request that deletes a pod's veth.

use std::io::Write;
use std::ops::Range;

use cleat_conformance::Node;
use nix::libc::{AF_NETLINK, NLM_F_REQUEST, RTM_DELLINK};
use socket2::{Socket, Type};

use crate::cost::Cost;
use crate::report::{Report, Target};
use crate::statistics::median;

/// The interface indexes of the 31 veths that are deleted.
const INDEXES: Range<u32> = 100..131;

// A request is a `nlmsghdr` followed by an `ifinfomsg`. These are the places of its fields.
const REQUEST_SIZE: usize = 32;
const NLMSG_LEN: Range<usize> = 0..4;
const NLMSG_TYPE: Range<usize> = 4..6;
const NLMSG_FLAGS: Range<usize> = 6..8;
const IFI_INDEX: Range<usize> = 20..24;

pub fn run(report: &mut Report) {
    let node = Node::another("node");
    node.run("ip link add cni0 up type bridge");
    for index in INDEXES {
        let pod = node.pod("pod");
        let peer = format!("peer name eth0 netns {}", pod.netns());
        node.run(&format!(
            "ip link add veth{index} index {index} up master cni0 type veth {peer}"
        ));
        pod.run("ip link set eth0 up");
    }
    let times = node.enter(time_deletions);
    assert_eq!(node.links_of_kind("veth"), Vec::<String>::new());
    let title = "The kernel's floor for DEL: deleting a veth";
    report.figure(title, median(&times), "ms", Target::None);
}

fn time_deletions() -> Vec<f64> {
    let mut socket = Socket::new(AF_NETLINK.into(), Type::RAW, None).expect("a netlink socket");
    let mut times = Vec::new();
    for index in INDEXES {
        let request = deletion_request(index);
        // The kernel does the work inside the write.
        let cost = Cost::of(|| socket.write_all(&request).expect("a request"));
        times.push(cost.wall_ms);
    }
    times
}

fn deletion_request(index: u32) -> [u8; REQUEST_SIZE] {
    let mut message = [0; REQUEST_SIZE];
    message[NLMSG_LEN].copy_from_slice(&(REQUEST_SIZE as u32).to_ne_bytes());
    message[NLMSG_TYPE].copy_from_slice(&RTM_DELLINK.to_ne_bytes());
    message[NLMSG_FLAGS].copy_from_slice(&(NLM_F_REQUEST as u16).to_ne_bytes());
    message[IFI_INDEX].copy_from_slice(&index.to_ne_bytes());
    message
}
