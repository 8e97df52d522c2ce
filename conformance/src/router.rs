//! A host that sends IPv6 router advertisements.

use std::net::{Ipv6Addr, SocketAddrV6};

use socket2::{Domain, Protocol, Socket, Type};

use crate::host::Host;

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const PREFIX: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xbad, 0, 0, 0, 0, 0);

pub struct Router {
    socket: Socket,
    link: u32,
}

impl Router {
    pub fn on(host: &Host, link: &str) -> Router {
        let socket = host.enter(|| Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6)));
        let socket = socket.expect("root can open a raw socket");
        socket
            .set_multicast_hops_v6(255)
            .expect("a valid hop limit");
        let index = host.link(link)["ifindex"].as_u64();
        Router {
            socket,
            link: index.expect("the link exists") as u32,
        }
    }

    /// Offers a default route and 2001:db8:bad::/64 for an hour.
    pub fn advertise(&self) {
        let everyone = SocketAddrV6::new(ALL_NODES, 0, 0, self.link);
        // It fails until the router has its link-local address.
        let _ = self.socket.send_to(&advertisement(), &everyone.into());
    }
}

/// See RFC 4861. The kernel fills in the checksum.
fn advertisement() -> Vec<u8> {
    let hour = 3600_u32.to_be_bytes();
    let header = [134, 0, 0, 0, 64, 0, hour[2], hour[3]];
    let timers = [0; 8];
    let prefix_option = [3, 4, 64, 0b1100_0000];
    let reserved = [0; 4];
    let option = [prefix_option, hour, hour, reserved].concat();
    [&header[..], &timers, &option, &PREFIX.octets()].concat()
}
