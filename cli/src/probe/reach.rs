//! Whether the probe's pod reaches its gateway, and is reached through a host port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use cleat_cni::{Code, Error, Outcome, Result};
use cleat_net::{Family, Namespace};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, setsockopt, socket, sockopt,
};
use nix::sys::time::TimeVal;

use super::{Tested, Verdict, skipped};
use crate::output::listed;

const TRIES: u32 = 3;
const EACH_TRY: Duration = Duration::from_secs(1);

pub fn failure(what: String) -> Error {
    Error::new(Code::MISMATCH, what)
}

pub fn anywhere(like: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(cleat_cni::numbered_address(like, 0), port)
}

/// Sends a datagram a few times, until one comes that `answers`. Returns that, and its sender.
pub fn exchange(
    socket: &UdpSocket,
    to: SocketAddr,
    request: &[u8],
    answers: impl Fn(&[u8]) -> bool,
) -> io::Result<Option<(Vec<u8>, SocketAddr)>> {
    let mut buffer = vec![0; 1 << 16];
    socket.set_read_timeout(Some(EACH_TRY))?;
    for _ in 0..TRIES {
        let sent = socket.send_to(request, to).map(|_| Instant::now())?;
        while let Some((length, from)) = (sent.elapsed() < EACH_TRY)
            .then(|| socket.recv_from(&mut buffer).ok())
            .flatten()
        {
            if answers(&buffer[..length]) {
                return Ok(Some((buffer[..length].into(), from)));
            }
        }
    }
    Ok(None)
}

/// `expected` is false for a bridge that is no gateway, where the IPAM names one all the same.
pub fn gateways(pod: &Namespace, outcome: &Outcome, expected: bool) -> Tested {
    let gateways: Vec<IpAddr> = outcome.ips.iter().filter_map(|ip| ip.gateway).collect();
    if gateways.is_empty() || !expected {
        return skipped("the node is not this network's gateway");
    }
    for gateway in &gateways {
        if !pod
            .enter(|| pings(*gateway))?
            .map_err(|error| failure(format!("cannot send to {gateway}: {error}")))?
        {
            return Err(failure(format!(
                "{gateway} does not answer the pod's ping; see that the node's firewall accepts it"
            )));
        }
    }
    Ok((
        Verdict::Passed,
        format!("the pod's ping reaches {}", listed(gateways)),
    ))
}

fn pings(ip: IpAddr) -> io::Result<bool> {
    // The kernel fills in ICMPv6's checksum, and hands over the IP header of IPv4 only.
    let (domain, protocol, request, at, reply) = Family::of(ip).pick(
        (
            AddressFamily::Inet,
            SockProtocol::Icmp,
            [8, 0, 0xf7, 0xff, 0, 0, 0, 0],
            20,
            0,
        ),
        (
            AddressFamily::Inet6,
            SockProtocol::IcmpV6,
            [128, 0, 0, 0, 0, 0, 0, 0],
            0,
            129,
        ),
    );
    let raw = UdpSocket::from(socket(
        domain,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        protocol,
    )?);
    Ok(exchange(&raw, SocketAddr::new(ip, 0), &request, |packet| {
        packet.get(at) == Some(&reply)
    })?
    .is_some())
}

/// A port that no program on the node has, and that none can get while this lives.
pub struct HostPort {
    pub number: u16,
    _held: TcpListener,
}

impl HostPort {
    pub fn reserve() -> Result<HostPort> {
        let held = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        Ok(HostPort {
            number: held.local_addr()?.port(),
            _held: held,
        })
    }

    /// Connects to the port on the address by which the node reaches the pod.
    pub fn test(&self, pod: &Namespace, outcome: &Outcome) -> Tested {
        let Some(ip) = outcome.ips.first().map(|ip| ip.address.ip()) else {
            return skipped("the pod has no address");
        };
        let server = pod.enter(|| TcpListener::bind(anywhere(ip, self.number)))??;
        let node = UdpSocket::bind(anywhere(ip, 0))
            .and_then(|it| it.connect((ip, self.number)).and_then(|()| it.local_addr()));
        let node =
            node.map_err(|error| failure(format!("the node has no route to {ip}: {error}")))?;
        let published = SocketAddr::new(node.ip(), self.number);
        let unreached = |why: String| {
            failure(format!(
                "{published} does not lead to the pod: {why}; look for another NAT rule or a firewall"
            ))
        };
        let _client = TcpStream::connect_timeout(&published, TRIES * EACH_TRY)
            .map_err(|error| unreached(error.to_string()))?;
        // The last packet of the handshake may still be on its way.
        setsockopt(&server, sockopt::ReceiveTimeout, &TimeVal::new(1, 0))
            .map_err(io::Error::from)?;
        server
            .accept()
            .map_err(|_| unreached("something else answered".into()))?;
        Ok((Verdict::Passed, format!("{published} leads to the pod")))
    }
}
