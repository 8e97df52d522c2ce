//! A veth, a lease file, an address and a route.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::{env, io};

use crate::netlink::{NETLINK_ROUTE, Socket, attribute};

/// The benchmark gives the bridge this index.
const BRIDGE_INDEX: u32 = 99;
const POD_LINK_INDEX: u32 = 2;
const PREFIX: u8 = 22;

// These are from linux/rtnetlink.h, linux/if_link.h and linux/veth.h.
const RTM_NEWLINK: u16 = 16;
const RTM_GETLINK: u16 = 18;
const RTM_SETLINK: u16 = 19;
const RTM_NEWADDR: u16 = 20;
const RTM_NEWROUTE: u16 = 24;
const IFLA_IFNAME: u16 = 3;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_NET_NS_FD: u16 = 28;
const IFLA_NUM_TX_QUEUES: u16 = 31;
const IFLA_NUM_RX_QUEUES: u16 = 32;
const IFLA_INFO_KIND: u16 = 1;
const IFLA_INFO_DATA: u16 = 2;
const VETH_INFO_PEER: u16 = 1;
const IFA_LOCAL: u16 = 2;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const AF_INET: u8 = 2;
const IFF_UP: u32 = 1;
const MAIN_TABLE: u8 = 254;
const RTPROT_BOOT: u8 = 3;
const SCOPE_LINK: u8 = 253;
const RTN_UNICAST: u8 = 1;

/// The process ends up in the pod's namespace.
pub fn attach(kind: &str, ip: Ipv4Addr, gateway: Ipv4Addr) -> io::Result<Veth> {
    let pod = File::open(env::var_os("CNI_NETNS").unwrap_or_default())?;
    let index = BRIDGE_INDEX + (ip.to_bits() & 0xffff);
    let mut node = Socket::open(NETLINK_ROUTE)?;
    let mut request = veth(index, &pod);
    if kind == "bridge" {
        request.extend(attribute(IFLA_MASTER, &BRIDGE_INDEX.to_ne_bytes()));
    }
    node.request(RTM_NEWLINK, &request)?;
    fs::write(format!("/var/lib/cni/{ip}"), "pod")?;
    if kind == "ptp" {
        node.request(RTM_NEWADDR, &address(index, gateway, 32))?;
        node.request(RTM_NEWROUTE, &route(index, 32, SCOPE_LINK, RTA_DST, ip))?;
    }

    let mut pod = Socket::open_in(&pod)?;
    pod.request(RTM_NEWADDR, &address(POD_LINK_INDEX, ip, PREFIX))?;
    pod.request(RTM_SETLINK, &link(POD_LINK_INDEX, IFF_UP))?;
    pod.request(
        RTM_NEWROUTE,
        &route(POD_LINK_INDEX, 0, 0, RTA_GATEWAY, gateway),
    )?;
    Ok(Veth { node, pod, index })
}

pub struct Veth {
    node: Socket,
    pod: Socket,
    index: u32,
}

impl Veth {
    /// Asking for a link makes the kernel take up its carrier at once. Without that, the pod's first
    /// packet may be lost.
    pub fn await_carrier(mut self) -> io::Result<()> {
        self.pod.ask(RTM_GETLINK, &link(POD_LINK_INDEX, 0))?;
        self.node.ask(RTM_GETLINK, &link(self.index, 0))
    }
}

fn link(index: u32, flags: u32) -> Vec<u8> {
    [0, index, flags, flags].map(u32::to_ne_bytes).concat()
}

fn veth(index: u32, pod: &File) -> Vec<u8> {
    let one_queue = [IFLA_NUM_TX_QUEUES, IFLA_NUM_RX_QUEUES]
        .map(|kind| attribute(kind, &1_u32.to_ne_bytes()))
        .concat();
    let peer = [
        link(POD_LINK_INDEX, 0),
        attribute(IFLA_IFNAME, b"eth0\0"),
        attribute(IFLA_NET_NS_FD, &pod.as_raw_fd().to_ne_bytes()),
        one_queue.clone(),
    ];
    let data = attribute(VETH_INFO_PEER, &peer.concat());
    let info = [
        attribute(IFLA_INFO_KIND, b"veth"),
        attribute(IFLA_INFO_DATA, &data),
    ];
    [
        link(index, IFF_UP),
        one_queue,
        attribute(IFLA_LINKINFO, &info.concat()),
    ]
    .concat()
}

fn address(link: u32, ip: Ipv4Addr, prefix: u8) -> Vec<u8> {
    let header = [[AF_INET, prefix, 0, 0], link.to_ne_bytes()].concat();
    [header, attribute(IFA_LOCAL, &ip.octets())].concat()
}

/// `role` says whether `ip` is the destination or the gateway.
fn route(link: u32, prefix: u8, scope: u8, role: u16, ip: Ipv4Addr) -> Vec<u8> {
    let header = vec![
        AF_INET,
        prefix,
        0,
        0,
        MAIN_TABLE,
        RTPROT_BOOT,
        scope,
        RTN_UNICAST,
        0,
        0,
        0,
        0,
    ];
    [
        header,
        attribute(RTA_OIF, &link.to_ne_bytes()),
        attribute(role, &ip.octets()),
    ]
    .concat()
}
