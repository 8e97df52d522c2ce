//! Whether the probe's pod reaches its gateways.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use cleat_cni::Outcome;
use cleat_net::Namespace;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

use super::datagram::exchange;
use super::report::{Tested, failure, passed, skipped};
use crate::output::listed;
use crate::survey::Network;

/// How a ping looks in one address family.
struct Echo {
    family: AddressFamily,
    protocol: SockProtocol,
    /// Type, code, checksum, identifier and sequence number.
    request: [u8; 8],
    /// Where the ICMP type is in a received packet.
    type_offset: usize,
    reply_type: u8,
}

/// The request carries its own checksum, and a received packet begins with the IP header.
const ECHO_V4: Echo = Echo {
    family: AddressFamily::Inet,
    protocol: SockProtocol::Icmp,
    request: [8, 0, 0xf7, 0xff, 0, 0, 0, 0],
    type_offset: 20,
    reply_type: 0,
};

/// The kernel fills in the checksum, and strips the IP header.
const ECHO_V6: Echo = Echo {
    family: AddressFamily::Inet6,
    protocol: SockProtocol::IcmpV6,
    request: [128, 0, 0, 0, 0, 0, 0, 0],
    type_offset: 0,
    reply_type: 129,
};

pub fn test(network: &Network, pod: &Namespace, outcome: &Outcome) -> Tested {
    let gateways: Vec<IpAddr> = outcome.ips.iter().filter_map(|ip| ip.gateway).collect();
    // The IPAM names a gateway even for a bridge that is none.
    let is_plain_bridge = network.veth_plugin.is_some() && !network.is_routed();
    if gateways.is_empty() || is_plain_bridge {
        return skipped("the node is not this network's gateway");
    }
    for gateway in &gateways {
        let answered = pod
            .enter(|| answers_ping(*gateway))?
            .map_err(|error| failure(format!("cannot send to {gateway}: {error}")))?;
        if !answered {
            return Err(failure(format!(
                "{gateway} does not answer the pod's ping; see that the node's firewall accepts it"
            )));
        }
    }
    passed(format!("the pod's ping reaches {}", listed(gateways)))
}

fn answers_ping(ip: IpAddr) -> io::Result<bool> {
    let echo = if ip.is_ipv4() { ECHO_V4 } else { ECHO_V6 };
    let raw = socket(
        echo.family,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        echo.protocol,
    )?;
    // A raw socket takes the same calls as a UDP socket, and has no port.
    let raw = UdpSocket::from(raw);
    let destination = SocketAddr::new(ip, 0);
    let is_reply = |packet: &[u8]| packet.get(echo.type_offset) == Some(&echo.reply_type);
    let reply = exchange(&raw, destination, &echo.request, is_reply)?;
    Ok(reply.is_some())
}
