//! Real packets between hosts.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, bind, socket};
use socket2::{Domain, Socket, Type};

use crate::address::ip;
use crate::host::Host;
use crate::protocol::Protocol;
use crate::server::{Answer, PATIENCE, Server};

/// How long to wait for an answer that should not come.
const SILENCE: Duration = Duration::from_millis(250);

/// An ICMP echo in one family, as a raw socket sends and receives it.
struct Echo {
    protocol: socket2::Protocol,
    /// The type, the code, the checksum, the identifier and the sequence number.
    request: [u8; 8],
    /// Where the ICMP type is in a received packet.
    type_offset: usize,
    reply_type: u8,
}

const ECHO_V4: Echo = Echo {
    protocol: socket2::Protocol::ICMPV4,
    request: [8, 0, 0xf7, 0xff, 0, 0, 0, 0],
    type_offset: 20,
    reply_type: 0,
};

/// The kernel fills in ICMPv6's checksum, and strips the IPv6 header.
const ECHO_V6: Echo = Echo {
    protocol: socket2::Protocol::ICMPV6,
    request: [128, 0, 0, 0, 0, 0, 0, 0],
    type_offset: 0,
    reply_type: 129,
};

impl Host {
    /// Answers on this port, in both families, until [`Host::stop_serving`] or the end of the test.
    pub fn serve(&self, protocol: Protocol, port: u16) {
        self.serve_on("::", protocol, port);
    }

    pub fn serve_on(&self, address: impl Display, protocol: Protocol, port: u16) {
        let address = SocketAddr::new(ip(address), port);
        let socket = self
            .socket(protocol, address.ip())
            .expect("root can open a socket");
        match Server::start(self.name(), socket, protocol, address) {
            Ok(server) => self.servers.lock().expect("no holder panics").push(server),
            Err(error) => panic!("{} cannot serve {address}: {error}", self.name()),
        }
    }

    pub fn stop_serving(&self) {
        self.servers.lock().expect("no holder panics").clear();
    }

    /// Opens one connection, or sends one datagram and never a second.
    pub fn ask(&self, protocol: Protocol, address: impl Display, port: u16) -> io::Result<Answer> {
        self.ask_within(protocol, address, port, PATIENCE)
    }

    /// Asserts that TCP to this address reaches `server`, and returns the address that it saw.
    #[track_caller]
    pub fn assert_reaches(&self, address: impl Display, port: u16, server: &Host) -> IpAddr {
        let answer = self.ask(Protocol::Tcp, &address, port);
        match answer {
            Ok(answer) if answer.server == server.name() => answer.peer,
            _ => panic!(
                "{} asked {address} port {port} for {}: {answer:?}",
                self.name(),
                server.name()
            ),
        }
    }

    /// Whether a question is refused or goes unanswered.
    pub fn cannot_reach(&self, protocol: Protocol, address: impl Display, port: u16) -> bool {
        self.ask_within(protocol, address, port, SILENCE).is_err()
    }

    /// Like [`Host::ask`], with another bound on the wait.
    pub fn ask_within(
        &self,
        protocol: Protocol,
        address: impl Display,
        port: u16,
        patience: Duration,
    ) -> io::Result<Answer> {
        let target = SocketAddr::new(ip(address), port);
        let mut socket = self.socket(protocol, target.ip())?;
        socket.set_read_timeout(Some(patience))?;
        socket.connect_timeout(&target.into(), patience)?;
        if protocol == Protocol::Udp {
            socket.write_all(b"?")?;
        }
        let mut line = String::new();
        BufReader::new(&socket).read_line(&mut line)?;
        // A child that another thread is starting holds the socket too, and would delay its close.
        let _ = socket.shutdown(Shutdown::Write);
        Answer::parse(&line)
    }

    /// Sends one ICMP echo request, and says whether the reply came.
    pub fn pings(&self, address: impl Display) -> bool {
        let target = SocketAddr::new(ip(address), 0);
        let echo = if target.is_ipv4() { ECHO_V4 } else { ECHO_V6 };
        let domain = Domain::for_address(target);
        let socket = self.enter(|| Socket::new(domain, Type::RAW, Some(echo.protocol)));
        let mut socket = socket.expect("root can open a raw socket");
        socket
            .set_read_timeout(Some(PATIENCE))
            .expect("a valid timeout");
        if socket.connect(&target.into()).is_err() || socket.write_all(&echo.request).is_err() {
            return false;
        }
        let mut packet = [0; 128];
        while socket.read(&mut packet).is_ok() {
            if packet[echo.type_offset] == echo.reply_type {
                return true;
            }
        }
        false
    }

    /// A packet socket that receives every frame of a link.
    pub fn read_all_frames(&self, link: &str) -> OwnedFd {
        self.enter(|| {
            let mut links = getifaddrs().expect("the links can be listed");
            let address = links.find_map(|found| {
                let is_wanted = found.interface_name == link;
                found
                    .address
                    .filter(|it| is_wanted && it.as_link_addr().is_some())
            });
            let flags = SockFlag::SOCK_CLOEXEC;
            let socket = socket(
                AddressFamily::Packet,
                SockType::Raw,
                flags,
                SockProtocol::EthAll,
            );
            let socket = socket.expect("a packet socket");
            bind(socket.as_raw_fd(), &address.expect("the link exists")).expect("a bound socket");
            socket
        })
    }

    /// An unbound socket of this host, in the family of `address`. It keeps the namespace alive.
    pub fn socket(&self, protocol: Protocol, address: IpAddr) -> io::Result<Socket> {
        let domain = match address {
            IpAddr::V4(_) => Domain::IPV4,
            IpAddr::V6(_) => Domain::IPV6,
        };
        let kind = match protocol {
            Protocol::Tcp => Type::STREAM,
            Protocol::Udp => Type::DGRAM,
        };
        let socket = self.in_network(|| Socket::new(domain, kind, None))?;
        // A connection that closes slowly would keep a vanished pod's namespace alive.
        socket.set_linger(Some(Duration::ZERO))?;
        Ok(socket)
    }
}
