//! Whether the probe's pod is reached through a host port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use cleat_cni::{Error, Outcome, Result};
use cleat_net::Namespace;
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;

use super::datagram::{ANY_PORT, EACH_TRY, TRIES, wildcard};
use super::report::{Tested, failure, passed, skipped};
use crate::survey::Network;

/// How long the pod waits for the last packet of the handshake, which may still be on its way.
const ACCEPT_TIMEOUT: TimeVal = TimeVal::new(1, 0);

/// A port that no program on the node has, and that none can get while this lives.
pub struct ReservedPort {
    pub number: u16,
    _listener: TcpListener,
}

impl ReservedPort {
    pub fn new() -> Result<ReservedPort> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, ANY_PORT))?;
        Ok(ReservedPort {
            number: listener.local_addr()?.port(),
            _listener: listener,
        })
    }
}

/// Connects to the port on the address by which the node reaches the pod.
pub fn test(network: &Network, pod: &Namespace, outcome: &Outcome, port: u16) -> Tested {
    let publishes_ports = network
        .stages
        .iter()
        .any(|stage| stage.has_capability("portMappings"));
    if !publishes_ports {
        return skipped("the list publishes no ports");
    }
    let Some(pod_ip) = outcome.ips.first().map(|ip| ip.address.ip()) else {
        return skipped("the pod has no address");
    };
    let server = pod.enter(|| TcpListener::bind(wildcard(pod_ip, port)))??;
    let node_ip = source_address(pod_ip, port)
        .map_err(|error| failure(format!("the node has no route to {pod_ip}: {error}")))?;
    let published = SocketAddr::new(node_ip, port);
    let _client = TcpStream::connect_timeout(&published, TRIES * EACH_TRY)
        .map_err(|error| unreached(published, &error.to_string()))?;
    setsockopt(&server, sockopt::ReceiveTimeout, &ACCEPT_TIMEOUT).map_err(io::Error::from)?;
    if server.accept().is_err() {
        return Err(unreached(published, "something else answered"));
    }
    passed(format!("{published} leads to the pod"))
}

/// The address from which the node would send to `ip`. Connecting a UDP socket sends nothing.
fn source_address(ip: IpAddr, port: u16) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind(wildcard(ip, ANY_PORT))?;
    socket.connect((ip, port))?;
    Ok(socket.local_addr()?.ip())
}

fn unreached(published: SocketAddr, why: &str) -> Error {
    failure(format!(
        "{published} does not lead to the pod: {why}; look for another NAT rule or a firewall"
    ))
}
