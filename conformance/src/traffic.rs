//! Real packets between hosts. A server answers with its name and the address that it saw.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::Host;

/// How long to wait for an answer that should come, even on a busy or emulated machine.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait for an answer that should not come.
const SILENCE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }
}

/// Who answered, and whom it took the caller for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub server: String,
    pub peer: IpAddr,
}

impl Answer {
    /// Reads a server's line, for a test that keeps a socket of its own.
    pub fn parse(line: &str) -> io::Result<Self> {
        let (server, peer) = line
            .trim()
            .rsplit_once(' ')
            .ok_or(ErrorKind::UnexpectedEof)?;
        Ok(Self {
            server: server.into(),
            peer: ip(peer),
        })
    }
}

/// Parses an address, and drops any prefix length.
#[track_caller]
pub fn ip(text: impl Display) -> IpAddr {
    let text = text.to_string();
    let address = text.split('/').next().unwrap_or_default();
    address
        .parse()
        .unwrap_or_else(|_| panic!("{text:?} is no address"))
}

impl Host {
    /// Answers on this port, in both families, until [`Host::stop_serving`] or the end of the test.
    pub fn serve(&self, protocol: Protocol, port: u16) {
        self.serve_on("::", protocol, port);
    }

    pub fn serve_on(&self, address: impl Display, protocol: Protocol, port: u16) {
        let address = SocketAddr::new(ip(address), port);
        let server = Server::start(self, protocol, address);
        let server = server
            .unwrap_or_else(|error| panic!("{} cannot serve {address}: {error}", self.name()));
        self.servers.lock().expect("no holder panics").push(server);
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
        let (kind, request, reply) = match ip(&address) {
            IpAddr::V4(_) => (
                socket2::Protocol::ICMPV4,
                [8, 0, 0xf7, 0xff, 0, 0, 0, 0],
                (20, 0),
            ),
            // The kernel fills in ICMPv6's checksum, and strips the IPv6 header.
            IpAddr::V6(_) => (
                socket2::Protocol::ICMPV6,
                [128, 0, 0, 0, 0, 0, 0, 0],
                (0, 129),
            ),
        };
        let target = SocketAddr::new(ip(address), 0);
        let socket = self.enter(|| Socket::new(Domain::for_address(target), Type::RAW, Some(kind)));
        let mut socket = socket.expect("root can open a raw socket");
        socket
            .set_read_timeout(Some(PATIENCE))
            .expect("a valid timeout");
        if socket
            .connect(&target.into())
            .and_then(|()| socket.write_all(&request))
            .is_err()
        {
            return false;
        }
        let mut packet = [0; 128];
        while socket.read(&mut packet).is_ok() {
            if packet[reply.0] == reply.1 {
                return true;
            }
        }
        false
    }

    /// An unbound socket of this host, in the family of `address`. It keeps the namespace alive.
    pub fn socket(&self, protocol: Protocol, address: IpAddr) -> io::Result<Socket> {
        let domain = if address.is_ipv4() {
            Domain::IPV4
        } else {
            Domain::IPV6
        };
        let kind = if protocol == Protocol::Tcp {
            Type::STREAM
        } else {
            Type::DGRAM
        };
        let socket = self.enter(|| Socket::new(domain, kind, None))?;
        // A connection that closes slowly would keep a vanished pod's namespace alive.
        socket.set_linger(Some(Duration::ZERO))?;
        Ok(socket)
    }
}

pub(crate) struct Server {
    socket: Socket,
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    fn start(host: &Host, protocol: Protocol, address: SocketAddr) -> io::Result<Self> {
        let socket = host.socket(protocol, address.ip())?;
        socket.set_reuse_address(protocol == Protocol::Tcp)?;
        socket.bind(&address.into())?;
        let name = host.name().to_owned();
        let answer_one: Box<dyn Fn() -> io::Result<()> + Send> = match protocol {
            Protocol::Tcp => {
                socket.listen(128)?;
                let listener = TcpListener::from(socket.try_clone()?);
                Box::new(move || {
                    listener
                        .accept()
                        .and_then(|(stream, peer)| answer_stream(stream, &name, peer))
                })
            }
            Protocol::Udp => {
                let socket = UdpSocket::from(socket.try_clone()?);
                Box::new(move || answer_datagram(&socket, &name))
            }
        };
        let stopped = Arc::new(AtomicBool::new(false));
        let flag = stopped.clone();
        let thread = thread::spawn(move || {
            while !flag.load(Ordering::SeqCst) {
                // A caller that gave up is the caller's failure to report.
                let _ = answer_one();
            }
        });
        Ok(Self {
            socket,
            stopped,
            thread: Some(thread),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // This wakes the thread, although an unconnected UDP socket reports an error.
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn answer_stream(mut stream: TcpStream, name: &str, peer: SocketAddr) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(answer(name, peer).as_bytes())?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

fn answer_datagram(socket: &UdpSocket, name: &str) -> io::Result<()> {
    // std's recv_from panics on the empty address that a shutdown gives.
    let sender = socket2::SockRef::from(socket).peek_sender()?;
    let peer = sender.as_socket().ok_or(ErrorKind::NotConnected)?;
    socket.recv(&mut [0; 16])?;
    socket
        .send_to(answer(name, peer).as_bytes(), peer)
        .map(drop)
}

fn answer(name: &str, peer: SocketAddr) -> String {
    format!("{name} {}\n", peer.ip().to_canonical())
}
