//! A UDP client that keeps its source port, so that all its datagrams are one flow to the node.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use cleat_conformance::Protocol::Udp;
use cleat_conformance::{Answer, Host, PATIENCE, ip};

/// How long to wait for an answer that should not come.
const SILENCE: Duration = Duration::from_millis(250);

pub struct Sender(UdpSocket);

impl Sender {
    pub fn new(host: &Host, address: &str, port: u16) -> Self {
        let socket = UdpSocket::from(host.socket(Udp, ip(address)).unwrap());
        socket.connect((ip(address), port)).unwrap();
        Self(socket)
    }

    #[track_caller]
    pub fn assert_reaches(&self, server: &str) {
        assert_eq!(self.answer_within(PATIENCE).as_deref(), Some(server));
    }

    #[track_caller]
    pub fn assert_reaches_nobody(&self) {
        assert_eq!(self.answer_within(SILENCE), None);
    }

    fn answer_within(&self, patience: Duration) -> Option<String> {
        // Forget an earlier datagram's "port unreachable".
        self.0.take_error().unwrap();
        self.0.set_read_timeout(Some(patience)).unwrap();
        self.0.send(b"?").unwrap();
        let (line, _) = receive(&self.0).ok()?;
        Some(Answer::parse(&line).unwrap().server)
    }
}

/// The next datagram and its sender. The end of any test's child process can interrupt the wait.
pub fn receive(socket: &UdpSocket) -> io::Result<(String, SocketAddr)> {
    let mut buffer = [0; 256];
    loop {
        match socket.recv_from(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
            Ok((length, from)) => {
                let text = String::from_utf8_lossy(&buffer[..length]);
                return Ok((text.into(), from));
            }
        }
    }
}
